/* A hash index from int64 ids to slots, with open addressing. Python owns all of its memory. */

#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

/* A large index misses the cache on every probe, so this many are kept in flight. */
#define AHEAD 24

/* Every int64 is a valid id, so it is slot 0 that marks a free entry. */
typedef struct {
    int64_t id, slot;
} Entry;

static inline uint64_t home(int64_t id, uint64_t mask) {
    uint64_t bits = (uint64_t)id * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93u;
    return (bits ^ bits >> 32) & mask;
}

/* The entry of `ids[at]`, or the free one where it belongs. One entry at least is free. */
static inline Entry *probe(Entry *entries, uint64_t mask, const int64_t *ids, int64_t at,
                           int64_t count) {
    if (at + AHEAD < count) {
        uint64_t later = home(ids[at + AHEAD], mask);
        __builtin_prefetch(&entries[later]);
        __builtin_prefetch(&entries[(later + 2) & mask]);
    }
    uint64_t position = home(ids[at], mask);
    while ((entries[position].slot != 0) & (entries[position].id != ids[at]))
        position = (position + 1) & mask;
    return &entries[position];
}

/* Returns how many of the ids are unknown. Their slot is 0. */
EXPORT int64_t find(Entry *entries, int64_t mask, const int64_t *ids, int64_t count,
                    int64_t *slots) {
    int64_t unknown = 0;
    for (int64_t at = 0; at < count; at++) {
        slots[at] = probe(entries, mask, ids, at, count)->slot;
        unknown += !slots[at];
    }
    return unknown;
}

/* Gives each unknown id the next slot, and notes it in `by_slot`. Returns the new size. */
EXPORT int64_t insert(Entry *entries, int64_t mask, const int64_t *ids, int64_t count,
                      int64_t *slots, int64_t *by_slot, int64_t size) {
    for (int64_t at = 0; at < count; at++) {
        Entry *entry = probe(entries, mask, ids, at, count);
        if (!entry->slot) {
            *entry = (Entry){ids[at], ++size};
            by_slot[size] = ids[at];
        }
        slots[at] = entry->slot;
    }
    return size;
}

/* Fills free `entries` from `by_slot`, whose ids are distinct. */
EXPORT int64_t rebuild(Entry *entries, int64_t mask, const int64_t *by_slot, int64_t size) {
    for (int64_t slot = 1; slot <= size; slot++)
        *probe(entries, mask, by_slot, slot, size + 1) = (Entry){by_slot[slot], slot};
    return size;
}

/* A stable counting sort of `items` by their slots. `offsets` starts as `size + 3` zeros. */
EXPORT int64_t group(const int64_t *slots, const int64_t *items, int64_t count, int64_t size,
                     int64_t *offsets, int64_t *sorted) {
    for (int64_t at = 0; at < count; at++) offsets[slots[at] + 2]++;
    for (int64_t slot = 2; slot <= size + 2; slot++) offsets[slot] += offsets[slot - 1];
    for (int64_t at = 0; at < count; at++) sorted[offsets[slots[at] + 1]++] = items[at];
    return count;
}
