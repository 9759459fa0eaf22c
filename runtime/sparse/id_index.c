/* A hash index from int64 ids to slots. Python owns all of its memory. */

#include <stdint.h>

#include "support.h"

/* A large index misses the cache on every probe, so this many are kept in flight. */
#define AHEAD 48

/* For the thread pool. With more work it would look for signals, which only a compiled call can. */
enum { WORK_PER_ID = 100, IDS_PER_GRANULE = 2048, MOST_WORK = 1 << 29 };

typedef int64_t Ways __attribute__((vector_size(4 * sizeof(int64_t))));

/* One cache line, filled from the front; a full one overflows into the next. Every int64 is a
   valid id, so it is slot 0 that marks a free entry. */
typedef struct {
    Ways ids, slots;
} Bucket;

static inline uint64_t home(int64_t id, uint64_t mask) {
    uint64_t bits = (uint64_t)id;
    bits = (bits ^ bits >> 32) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93u;
    return (bits ^ bits >> 32) & mask;
}

/* From `position` on, the bucket that has `id`, or else has room for it, as one at least does. */
static inline Bucket *search(Bucket *buckets, uint64_t mask, uint64_t position, int64_t id,
                             int64_t *slot) {
    for (;; position = (position + 1) & mask) {
        Bucket *bucket = &buckets[position];
        /* Which entry matches cannot be predicted, so all are compared without a branch. */
        Ways matches = bucket->slots & (Ways)(bucket->ids == id);
        matches |= (Ways){matches[2], matches[3], matches[0], matches[1]};
        int64_t found = matches[0] | matches[1];
        *slot = found;
        if (found | !bucket->slots[3]) return bucket;
    }
}

static inline Bucket *probe(Bucket *buckets, uint64_t mask, const int64_t *ids, int64_t at,
                            int64_t count, int64_t *slot) {
    if (at + AHEAD < count) __builtin_prefetch(&buckets[home(ids[at + AHEAD], mask)]);
    return search(buckets, mask, home(ids[at], mask), ids[at], slot);
}

static inline void add(Bucket *bucket, int64_t id, int64_t slot) {
    int way = !!bucket->slots[0] + !!bucket->slots[1] + !!bucket->slots[2];
    bucket->ids[way] = id;
    bucket->slots[way] = slot;
}

typedef struct {
    Bucket *buckets;
    uint64_t mask;
    const int64_t *ids;
    int64_t *slots;
    int64_t unknown[MAXIMUM_PARTS];
} Finding;

/* Each id is hashed once: its place in `slots` holds its home until the bucket has arrived. */
static int find_part(void *arguments, Integer part, Integer begin, Integer end) {
    Finding *finding = arguments;
    Bucket *buckets = finding->buckets;
    const uint64_t mask = finding->mask;
    const int64_t *ids = finding->ids;
    int64_t *slots = finding->slots, unknown = 0, slot;
    for (int64_t ahead = begin, at = begin - AHEAD; at < end; ahead++, at++) {
        if (ahead < end) __builtin_prefetch(&buckets[slots[ahead] = home(ids[ahead], mask)]);
        if (at < begin) continue;
        search(buckets, mask, slots[at], ids[at], &slot);
        slots[at] = slot;
        unknown += !slot;
    }
    finding->unknown[part] = unknown;
    return 0;
}

/* Returns how many of the ids are unknown. Their slot is 0. */
EXPORT int64_t find(Bucket *buckets, int64_t mask, const int64_t *ids, int64_t count,
                    int64_t *slots, const Support *support) {
    Finding finding = {buckets, mask, ids, slots, {0}};
    int64_t work = count < MOST_WORK / WORK_PER_ID ? count * WORK_PER_ID : MOST_WORK, unknown = 0;
    int parts = support->parallel(find_part, &finding, count, IDS_PER_GRANULE, work);
    while (parts) unknown += finding.unknown[--parts];
    return unknown;
}

/* Gives each unknown id the next slot, and notes it in `by_slot`. Returns the new size. */
EXPORT int64_t insert(Bucket *buckets, int64_t mask, const int64_t *ids, int64_t count,
                      int64_t *slots, int64_t *by_slot, int64_t size) {
    for (int64_t at = 0, slot; at < count; at++) {
        Bucket *bucket = probe(buckets, mask, ids, at, count, &slot);
        if (!slot) {
            slot = ++size;
            add(bucket, ids[at], slot);
            by_slot[slot] = ids[at];
        }
        slots[at] = slot;
    }
    return size;
}

/* Fills free `buckets` from `by_slot`, whose ids are distinct. */
EXPORT int64_t rebuild(Bucket *buckets, int64_t mask, const int64_t *by_slot, int64_t size) {
    for (int64_t slot = 1, none; slot <= size; slot++)
        add(probe(buckets, mask, by_slot, slot, size + 1, &none), by_slot[slot], slot);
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
