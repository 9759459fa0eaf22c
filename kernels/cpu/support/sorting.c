/* Sort and Nonzero. Items of every type are sorted as unsigned keys that have the same order. */
#include <stdint.h>
#include <string.h>

#include "support.h"

enum { LONGEST_INSERTED = 3, LONGEST_RANKED = 2 * VECTOR_BYTES, WORK_PER_ITEM = 500 };
enum { SHORTEST_FOR_NUMPY = 16, FEWEST_FOR_NUMPY = 256 };

typedef struct {
    uint64_t key;
    Integer position;
} Entry;

typedef struct {
    Type type;
    int item_bytes, positions;
    char *result;
    const char *source;
    Integer length;
} Sort;

static const Support *support;

static inline uint64_t bits_at(const char *item, int bytes) {
    switch (bytes) {
    case 1: return *(const uint8_t *)item;
    case 2: return *(const uint16_t *)item;
    case 4: return *(const uint32_t *)item;
    default: return *(const uint64_t *)item;
    }
}

static inline uint64_t last_key(int bytes) { return UINT64_MAX >> (64 - 8 * bytes); }

/* Both zeros get one key, and every NaN the last one. */
static inline uint64_t float_key(const char *item, int bytes) {
    uint64_t bits = bits_at(item, bytes), sign = (uint64_t)1 << (8 * bytes - 1);
    uint64_t infinity = bytes == 2 ? 0x7c00 : bytes == 4 ? 0x7f800000 : 0x7ff0000000000000;
    uint64_t magnitude = bits & ~sign, key = bits & sign ? sign - magnitude : sign + magnitude;
    return magnitude > infinity ? last_key(bytes) : key;
}

/* Complex numbers take three stable rounds: by imaginary part, by real part, by their NaNs. */
static inline uint64_t key_of(const char *item, Type type, int bytes, int round) {
    switch (type) {
    case INT8: case INT16: case INT32: case INT64:
        return bits_at(item, bytes) ^ (uint64_t)1 << (8 * bytes - 1);
    case FLOAT16: case FLOAT32: case FLOAT64:
        return float_key(item, bytes);
    case COMPLEX64: case COMPLEX128: {
        int half = bytes / 2;
        uint64_t real = float_key(item, half), imaginary = float_key(item + half, half);
        if (round < 2) return round ? real : imaginary;
        return 2 * (real == last_key(half)) + (imaginary == last_key(half));
    }
    default:
        return bits_at(item, bytes);
    }
}

static void insertion_sort(Entry *entries, Integer count) {
    for (Integer i = 1; i < count; i++) {
        Entry entry = entries[i];
        Integer place = i;
        for (; place && entries[place - 1].key > entry.key; place--)
            entries[place] = entries[place - 1];
        entries[place] = entry;
    }
}

/* Counts the smaller keys for each entry: quadratic, but in vectors and without branches. */
static void rank_sort(Entry *entries, Entry *spare, Integer count) {
    typedef int64_t Keys __attribute__((vector_size(VECTOR_BYTES)));
    enum { WIDTH = VECTOR_BYTES / 8 };
    union { Keys vectors[LONGEST_RANKED / WIDTH]; int64_t items[LONGEST_RANKED]; } keys, ranks;
    uint8_t ties[LONGEST_RANKED] = {0};
    for (Integer i = 0; i < count; i++) keys.items[i] = entries[i].key ^ INT64_MIN;
    for (Integer i = count; i % WIDTH; i++) keys.items[i] = 0;
    for (Integer group = 0; group * WIDTH < count; group++) {
        Keys smaller = {0};
        for (Integer i = 0; i < count; i++) smaller -= keys.items[i] < keys.vectors[group];
        ranks.vectors[group] = smaller;
    }
    for (Integer i = 0; i < count; i++) spare[ranks.items[i] + ties[ranks.items[i]]++] = entries[i];
    memcpy(entries, spare, count * sizeof(Entry));
}

/* Deals the entries into buckets by the leading bits of their range, then sorts each bucket. */
static void sort_entries(Entry *entries, Entry *spare, Integer count) {
    if (count <= LONGEST_RANKED) {
        if (count <= LONGEST_INSERTED) insertion_sort(entries, count);
        else rank_sort(entries, spare, count);
        return;
    }
    uint64_t least = UINT64_MAX, most = 0;
    for (Integer i = 0; i < count; i++) {
        least = entries[i].key < least ? entries[i].key : least;
        most = entries[i].key > most ? entries[i].key : most;
    }
    if (least == most) return;
    int shift = 56 - __builtin_clzll((most - least) | 255);
    Integer ends[257] = {0};
    for (Integer i = 0; i < count; i++) ends[((entries[i].key - least) >> shift) + 1]++;
    for (int bucket = 0; bucket < 256; bucket++) ends[bucket + 1] += ends[bucket];
    for (Integer i = 0; i < count; i++)
        spare[ends[(entries[i].key - least) >> shift]++] = entries[i];
    memcpy(entries, spare, count * sizeof(Entry));
    for (Integer bucket = 0, start = 0; shift && bucket < 256; start = ends[bucket++])
        if (ends[bucket] - start > 1) sort_entries(entries + start, spare, ends[bucket] - start);
}

static inline void gather(char *to, const char *from, const Entry *order, Integer count,
                          int bytes) {
    for (Integer i = 0; i < count; i++)
        memcpy(to + i * bytes, from + order[i].position * bytes, bytes);
}

static int sort_rows(void *arguments, Integer part, Integer begin, Integer end) {
    const Sort sort = *(const Sort *)arguments;
    Integer length = sort.length;
    int bytes = sort.item_bytes, rounds = sort.type == COMPLEX64 || sort.type == COMPLEX128 ? 3 : 1;
    Entry *entries = support->acquire(2 * length, 2.0 * length, sizeof(Entry));
    if (!entries) return 1;
    for (Integer row = begin; row < end; row++) {
        const char *items = sort.source + row * length * bytes;
        for (Integer i = 0; i < length; i++) entries[i].position = i;
        for (int round = 0; round < rounds; round++) {
            for (Entry *entry = entries; entry < entries + length; entry++)
                entry->key = key_of(items + entry->position * bytes, sort.type, bytes, round);
            sort_entries(entries, entries + length, length);
        }
        char *to = sort.result + row * length * (sort.positions ? 8 : bytes);
        if (sort.positions)
            for (Integer i = 0; i < length; i++) ((Integer *)to)[i] = entries[i].position;
        else if (bytes == 4) gather(to, items, entries, length, 4);
        else if (bytes == 8) gather(to, items, entries, length, 8);
        else gather(to, items, entries, length, bytes);
    }
    support->release(entries);
    return 0;
}

/* Whether items that sort as equal are equal bit for bit: there is no NaN and no -0.0. */
static int ties_are_alike(Type type, const void *items, Integer count) {
    int odd = 0;
    if (type == FLOAT32)
        for (const uint32_t *x = items, *end = x + count; x < end; x++)
            odd |= (*x == 1u << 31) | (*x << 1 > 0xffu << 24);
    else if (type == FLOAT64)
        for (const uint64_t *x = items, *end = x + count; x < end; x++)
            odd |= (*x == 1ull << 63) | (*x << 1 > 0x7ffull << 53);
    else
        return type >= INT32 && type <= UINT64;
    return !odd;
}

static int sort(Call *call, Type type, int item_bytes, void *result, const void *source,
                Integer rows, Integer length, int positions) {
    Sort job = {type, item_bytes, positions, result, source, length};
    if (!rows || !length) return 0;
    /* NumPy's vectorised sort is several times as fast as ours, but it is not stable. */
    if (!positions && length >= SHORTEST_FOR_NUMPY && rows * length >= FEWEST_FOR_NUMPY &&
        ties_are_alike(type, source, rows * length)) {
        memcpy(result, source, rows * length * item_bytes);
        return support->sort_with_numpy(call, type, result, rows, length);
    }
    return !support->parallel(sort_rows, &job, rows, 1, rows * length * WORK_PER_ITEM);
}

static void nonzero(Integer *result, const void *mask, Integer size, Integer count) {
    const uint8_t *flags = mask;
    Integer found = 0, i = 0;
    /* Writing every position and keeping only the true ones leaves no branch to mispredict. */
    for (; i + 8 <= size && found + 8 <= count; i += 8) {
        uint64_t group;
        memcpy(&group, flags + i, 8);
        if (!group) continue;
        for (int j = 0; j < 8; j++) result[found] = i + j, found += flags[i + j] != 0;
    }
    for (; i < size && found < count; i++) result[found] = i, found += flags[i] != 0;
}

EXPORT void install(Support *table) {
    support = table;
    table->sort = sort;
    table->nonzero = nonzero;
}
