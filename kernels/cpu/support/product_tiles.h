/* The micro-kernel of matrix products, and the packing of its operand. Define `Item` as float or
   double, and compile with -O2 -ffp-contract=fast.

   `pack` copies a block of the right matrix into panels of PANEL columns. `multiply_tile` then
   multiplies a few rows of the left matrix, which it reads in place, by one panel, with the sums
   in registers. Both fetch what is needed next from memory while they work. */
#pragma once
#include <string.h>

#include "common.h"

/* The first argument if `Item` is float, and the second if it is double. */
#define BY_TYPE(...) BY_TYPE_OF(Item, __VA_ARGS__)
#define BY_TYPE_OF(type, ...) BY_TYPE_NAMED(type, __VA_ARGS__)
#define BY_TYPE_NAMED(type, ...) BY_TYPE_##type(__VA_ARGS__)
#define BY_TYPE_float(first, second) first
#define BY_TYPE_double(first, second) second

typedef Item Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Item))));
enum { WIDTH = VECTOR_BYTES / sizeof(Item) };

#if VECTOR_REGISTERS == 32
#define TILE_VECTORS 4
#define STEPS_UNROLLED _Pragma("GCC unroll 1")
#else
#define TILE_VECTORS 2
#define STEPS_UNROLLED _Pragma("GCC unroll 2")
#endif
#define TILE_ROWS 6
#define PANEL (TILE_VECTORS * WIDTH)
enum { LINE_BYTES = 64, STEPS_PER_FETCH = 1024 / VECTOR_BYTES, FASTEST_PACE = 16 };

/* Evenly spaced runs of memory, which are prefetched `pace` lines at a time. All zero is empty. */
typedef struct {
    const char *next, *run_end;
    Integer run_bytes, stride, runs, pace;
} Prefetch;

/* `rows` by `columns` items of the result, from `depth` rows of a panel. Strides count items. The
   panel's rows are read up to a whole number of vectors. With `add`, the result is added to. */
typedef struct {
    Item *result;
    const Item *left, *panel;
    Integer result_row, left_row, left_inner, panel_row, depth, columns;
    int add;
    Prefetch *prefetch;
    Integer ahead; /* with each row of the panel, the items this far on are prefetched */
} Tile;

/* The prefetching of a matrix, of which one stride is 1, spread over `calls` of `fetch_some`. */
static Prefetch prefetch_of(const Item *start, Integer rows, Integer columns, Integer down,
                            Integer across, Integer calls) {
    Integer runs = across == 1 ? rows : columns, length = across == 1 ? columns : rows;
    Integer stride = across == 1 ? down : across;
    if (stride == length) length *= runs, runs = runs > 0;
    Integer bytes = length * sizeof(Item) + (unsigned long)start % LINE_BYTES;
    const char *first = (const char *)start - (unsigned long)start % LINE_BYTES;
    Integer pace = steps_in(runs * steps_in(bytes, LINE_BYTES), calls > 0 ? calls : 1);
    stride *= sizeof(Item);
    return (Prefetch){first, first + bytes, bytes, stride, runs, least(pace, FASTEST_PACE)};
}

INLINE void fetch_some(Prefetch *p) {
    if (p->runs <= 0) return;
    const char *next = p->next;
    for (Integer lines = p->pace; lines > 0; lines--) {
        __builtin_prefetch(next, 0, 2);
        if ((next += LINE_BYTES) < p->run_end) continue;
        p->run_end += p->stride, next = p->run_end - p->run_bytes;
        if (!--p->runs) break;
    }
    p->next = next;
}

/* These move the first `count` items of a vector, and touch no memory beyond them. */
#if VECTOR_BYTES == 64
#define MASKED(name) BY_TYPE(__builtin_ia32_##name##ps512_mask, __builtin_ia32_##name##pd512_mask)
#define load_first(items, count) MASKED(loadu)(items, (Vector){0}, (1 << (count)) - 1)
#define store_first(items, vector, count) MASKED(storeu)(items, vector, (1 << (count)) - 1)
#else
static NOINLINE Vector load_few(const Item *items, Integer count) {
    Vector vector = {0};
    UNROLLED for (int i = 0; i < WIDTH - 1; i++) vector[i] = i < count ? items[i] : 0;
    return vector;
}
static NOINLINE void store_few(Item *items, Vector vector, Integer count) {
    UNROLLED for (int i = 0; i < WIDTH - 1; i++)
        if (i < count) items[i] = vector[i];
}
#define load_first(items, count)                                                                   \
    ((count) == WIDTH ? *(const Vector *)(items) : load_few(items, count))
#define store_first(items, vector, count)                                                          \
    ((count) == WIDTH ? (void)(*(Vector *)(items) = (vector)) : store_few(items, vector, count))
#endif

/* `rows` and `vectors` are constants. The last vector has `rest` columns. */
INLINE void fixed_tile(int rows, int vectors, const Tile *tile, Integer column, Integer rest) {
    Vector sums[TILE_ROWS][TILE_VECTORS];
    Item *result = tile->result + column;
    const Item *left = tile->left, *panel = tile->panel + column;
    Integer left_row = tile->left_row, left_inner = tile->left_inner, panel_row = tile->panel_row;
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) {
            sums[i][j] = (Vector){0};
            __builtin_prefetch(result + i * tile->result_row + (j + 1) * WIDTH - 1, 1);
        }
    for (Integer remaining = tile->depth; remaining > 0; remaining -= STEPS_PER_FETCH) {
        fetch_some(tile->prefetch);
        Integer steps = least(remaining, STEPS_PER_FETCH), ahead = tile->ahead;
        STEPS_UNROLLED for (; steps > 0; steps--, panel += panel_row, left += left_inner) {
            UNROLLED for (int j = 0; 2 * j < vectors; j++)
                __builtin_prefetch(panel + ahead + j * WIDTH);
            UNROLLED for (int i = 0; i < rows; i++)
                UNROLLED for (int j = 0; j < vectors; j++)
                    sums[i][j] += left[i * left_row] * ((const Vector *)panel)[j];
        }
    }
    Integer result_row = tile->result_row, last = (vectors - 1) * WIDTH;
    if (tile->add)
        UNROLLED for (int i = 0; i < rows; i++) {
            const Item *row = result + i * result_row;
            UNROLLED for (int j = 0; j < vectors - 1; j++) sums[i][j] += ((const Vector *)row)[j];
            sums[i][vectors - 1] += load_first(row + last, rest);
        }
    UNROLLED for (int i = 0; i < rows; i++, result += result_row) {
        UNROLLED for (int j = 0; j < vectors - 1; j++) ((Vector *)result)[j] = sums[i][j];
        store_first(result + last, sums[i][vectors - 1], rest);
    }
}

/* The height of the next tile, when `rows` are left. Two tiles of four beat one of six and two. */
static inline Integer tile_height(Integer rows) {
    return rows >= TILE_ROWS && rows != 8 ? TILE_ROWS : rows >= 4 ? 4 : rows >= 2 ? 2 : 1;
}

/* `rows` comes from `tile_height`, and the tile has at most PANEL columns. */
static NOINLINE void multiply_tile(Integer rows, const Tile *tile) {
    for (Integer column = 0, vectors; column < tile->columns; column += vectors * WIDTH) {
        Integer columns = tile->columns - column;
        vectors = columns > PANEL - WIDTH ? TILE_VECTORS : columns > WIDTH ? 2 : 1;
        Integer rest = least(columns - (vectors - 1) * WIDTH, WIDTH);
#define OF_HEIGHT(rows)                                                                            \
    (vectors == TILE_VECTORS ? fixed_tile(rows, TILE_VECTORS, tile, column, rest)                  \
     : vectors == 1          ? fixed_tile(rows, 1, tile, column, rest)                             \
     : TILE_VECTORS > 2      ? fixed_tile(rows, 2, tile, column, rest) : (void)0)
        if (rows == TILE_ROWS) OF_HEIGHT(TILE_ROWS);
        else if (rows == 4) OF_HEIGHT(4);
        else if (rows == 2) OF_HEIGHT(2);
        else OF_HEIGHT(1);
#undef OF_HEIGHT
    }
}

/* The items of the first (`half` 0) or second halves of two vectors, in alternation. */
#define PAIRS_1(at) at, at + WIDTH
#define PAIRS_2(at) PAIRS_1(at), PAIRS_1(at + 1)
#define PAIRS_4(at) PAIRS_2(at), PAIRS_2(at + 2)
#define PAIRS_8(at) PAIRS_4(at), PAIRS_4(at + 4)
#if VECTOR_BYTES / BY_TYPE(4, 8) == 16
#define PAIRS PAIRS_8
#elif VECTOR_BYTES / BY_TYPE(4, 8) == 8
#define PAIRS PAIRS_4
#elif VECTOR_BYTES / BY_TYPE(4, 8) == 4
#define PAIRS PAIRS_2
#else
#define PAIRS PAIRS_1
#endif
#define INTERLEAVED(a, b, half) SHUFFLED(a, b, PAIRS(half * WIDTH / 2))

/* Transposes WIDTH rows of WIDTH items. */
static NOINLINE void transpose_square(Item *target, Integer target_row, const Item *source,
                                      Integer source_row) {
    Vector rows[WIDTH], next[WIDTH];
    UNROLLED for (int i = 0; i < WIDTH; i++) rows[i] = *(const Vector *)(source + i * source_row);
    UNROLLED for (int round = 0; round < __builtin_ctz(WIDTH); round++) {
        UNROLLED for (int i = 0; i < WIDTH / 2; i++) {
            next[2 * i] = INTERLEAVED(rows[i], rows[i + WIDTH / 2], 0);
            next[2 * i + 1] = INTERLEAVED(rows[i], rows[i + WIDTH / 2], 1);
        }
        UNROLLED for (int i = 0; i < WIDTH; i++) rows[i] = next[i];
    }
    UNROLLED for (int i = 0; i < WIDTH; i++) *(Vector *)(target + i * target_row) = rows[i];
}

/* The length of the rows of a panel, when `columns` are left. */
static inline Integer panel_width(Integer columns) {
    return least(PANEL, round_up(columns, WIDTH));
}

/* Copies a matrix into panels. That of column `j` starts at `panels + j * depth`, and the last one
   is padded with zeros to `panel_width`. The strides are `down` and `across`. */
static NOINLINE void pack(Item *restrict panels, const Item *right, Integer depth, Integer columns,
                          Integer down, Integer across, Prefetch *prefetch) {
    Integer whole = columns / PANEL * PANEL;
    if (across == 1) {
        /* A few rows at a time, so that both reads and writes fall in long runs. */
        for (Integer first = 0; first < depth; first += 8)
            for (Integer j = 0; j < whole; j += PANEL)
                for (Integer k = first; k < least(first + 8, depth); k++)
                    UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
                        const Item *source = right + k * down + j + v * WIDTH;
                        __builtin_prefetch(source + 8 * down, 0, 2);
                        ((Vector *)(panels + j * depth + k * PANEL))[v] = *(const Vector *)source;
                    }
    }
    for (Integer j = across == 1 ? whole : 0; j < columns; j += WIDTH) {
        Integer start = j / PANEL * PANEL, width = panel_width(columns - start), k = 0;
        Integer count = least(WIDTH, columns - j);
        Item *target = panels + start * depth + j - start;
        const Item *source = right + j * across;
        if (across == 1)
            for (; k < depth; k++)
                *(Vector *)(target + k * width) = load_first(source + k * down, count);
        if (down == 1 && count == WIDTH)
            for (; k + WIDTH <= depth; k += WIDTH) {
                fetch_some(prefetch);
                transpose_square(target + k * width, width, source + k, across);
            }
        for (; k < depth; k++) {
            *(Vector *)(target + k * width) = (Vector){0};
            for (Integer i = 0; i < count; i++)
                target[k * width + i] = source[k * down + i * across];
        }
    }
}
