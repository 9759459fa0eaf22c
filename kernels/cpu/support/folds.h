/* Reductions of a short run of items in memory, in a fixed order that suits vector registers.
   Compilers will not reorder a floating-point reduction themselves without fast-math. */
#ifndef TOSTATIC_FOLDS_H
#define TOSTATIC_FOLDS_H

#include "support.h"

#define BLEND(mask, yes, no)                                                                       \
    (__typeof__(yes))(((mask) & (__typeof__(mask))(yes)) | (~(mask) & (__typeof__(mask))(no)))

#define VECTOR_add(a, b) ((a) + (b))
#define VECTOR_multiply(a, b) ((a) * (b))
#define VECTOR_maximum(a, b) BLEND(((a) > (b)) | ((a) != (a)), a, b)
#define VECTOR_minimum(a, b) BLEND(((a) < (b)) | ((a) != (a)), a, b)
#define SCALAR_add(a, b) ((a) + (b))
#define SCALAR_multiply(a, b) ((a) * (b))
#define SCALAR_maximum(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define SCALAR_minimum(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))

/* Combines the two halves of a vector. */
#define HALVE(operation, Item, whole, half, bytes)                                                 \
    typedef Item half##_type __attribute__((vector_size(bytes)));                                  \
    union { __typeof__(whole) all; half##_type halves[2]; } half##_view = {whole};                 \
    half##_type half = VECTOR_##operation(half##_view.halves[0], half##_view.halves[1]);

#if VECTOR_BYTES == 64
#define NARROW(operation, Item, whole, narrow)                                                     \
    HALVE(operation, Item, whole, middle, 32) HALVE(operation, Item, middle, narrow, 16)
#elif VECTOR_BYTES == 32
#define NARROW(operation, Item, whole, narrow) HALVE(operation, Item, whole, narrow, 16)
#else
#define NARROW(operation, Item, whole, narrow) __typeof__(whole) narrow = whole;
#endif

/* Defines `Item name(items, count, identity)`. `Lane` is the signed integer as wide as `Item`. */
#define DEFINE_FOLD(name, operation, Item, Lane)                                                   \
    static inline Item name(const Item *items, Integer count, Item identity) {                     \
        typedef Item Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Item))));     \
        typedef Lane Lanes __attribute__((vector_size(VECTOR_BYTES)));                             \
        enum { WIDTH = VECTOR_BYTES / sizeof(Item) };                                              \
        Item result = identity;                                                                    \
        if (count < WIDTH) {                                                                       \
            _Pragma("GCC unroll 1") for (Integer i = 0; i < count; i++)                            \
                result = SCALAR_##operation(result, items[i]);                                     \
            return result;                                                                         \
        }                                                                                          \
        const Vector *next = (const Vector *)items, *end = next + count / WIDTH;                   \
        Vector nothing = identity - (Vector){0}, a = *next++;                                      \
        if (count >= 4 * WIDTH) {                                                                  \
            Vector b = next[0], c = next[1], d = next[2];                                          \
            next += 3;                                                                             \
            /* Narrow vectors go in pairs, so that no lane makes more additions than in NumPy. */  \
            for (; VECTOR_BYTES == 16 && end - next >= 8; next += 8) {                             \
                Vector e = VECTOR_##operation(next[0], next[1]);                                   \
                Vector f = VECTOR_##operation(next[2], next[3]);                                   \
                Vector g = VECTOR_##operation(next[4], next[5]);                                   \
                Vector h = VECTOR_##operation(next[6], next[7]);                                   \
                a = VECTOR_##operation(a, e), b = VECTOR_##operation(b, f);                        \
                c = VECTOR_##operation(c, g), d = VECTOR_##operation(d, h);                        \
            }                                                                                      \
            _Pragma("GCC unroll 1") for (; end - next >= 4; next += 4) {                           \
                a = VECTOR_##operation(a, next[0]), b = VECTOR_##operation(b, next[1]);            \
                c = VECTOR_##operation(c, next[2]), d = VECTOR_##operation(d, next[3]);            \
            }                                                                                      \
            a = VECTOR_##operation(a, b), c = VECTOR_##operation(c, d);                            \
            a = VECTOR_##operation(a, c);                                                          \
        }                                                                                          \
        _Pragma("GCC unroll 1") for (; next < end; next++) a = VECTOR_##operation(a, *next);       \
        if (count % WIDTH) { /* the last vector overlaps the one before it */                      \
            Lanes lanes;                                                                           \
            for (int i = 0; i < WIDTH; i++) lanes[i] = i;                                          \
            Vector last = *(const Vector *)(items + count - WIDTH);                                \
            last = BLEND(lanes >= (Lane)(WIDTH - count % WIDTH), last, nothing);                   \
            a = VECTOR_##operation(a, last);                                                       \
        }                                                                                          \
        NARROW(operation, Item, a, narrow)                                                         \
        for (int i = 0; i < (int)(8 / sizeof(Item)); i++) {                                        \
            Item pair = SCALAR_##operation(narrow[i], narrow[i + 8 / sizeof(Item)]);               \
            result = SCALAR_##operation(result, pair);                                             \
        }                                                                                          \
        return result;                                                                             \
    }

/* A maximum or minimum, which first tries the processor's own instruction. That loses NaNs, so the
   items are also summed: only if the sum is NaN are they folded again with care. */
#if defined __x86_64__ && VECTOR_BYTES == 32 && !defined __clang__
#define QUICK(operation, a, b)                                                                     \
    _Generic((a)[0], float: __builtin_ia32_##operation##ps256((Floats)(a), (Floats)(b)),           \
             default: __builtin_ia32_##operation##pd256((Doubles)(a), (Doubles)(b)))
typedef float Floats __attribute__((vector_size(32)));
typedef double Doubles __attribute__((vector_size(32)));
#define VECTOR_quick_maximum(a, b) QUICK(max, a, b)
#define VECTOR_quick_minimum(a, b) QUICK(min, a, b)
#else
#define VECTOR_quick_maximum(a, b) BLEND((a) > (b), a, b)
#define VECTOR_quick_minimum(a, b) BLEND((a) < (b), a, b)
#endif

#define DEFINE_EXTREME(name, operation, Item, Lane)                                                \
    DEFINE_FOLD(name##_with_care, operation, Item, Lane)                                           \
    static inline Item name(const Item *items, Integer count, Item identity) {                     \
        typedef Item Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Item))));     \
        typedef Lane Lanes __attribute__((vector_size(VECTOR_BYTES)));                             \
        enum { GROUP = 4 * VECTOR_BYTES / sizeof(Item) };                                          \
        Vector best = identity - (Vector){0}, sum = {0};                                           \
        if (count >= 2 * GROUP) {                                                                  \
            _Pragma("GCC unroll 1") for (Integer i = 0; i < count; i += GROUP) {                   \
                const Vector *v = (const Vector *)(items + (i < count - GROUP ? i : count - GROUP)); \
                Vector first = VECTOR_quick_##operation(v[0], v[1]);                               \
                Vector second = VECTOR_quick_##operation(v[2], v[3]);                              \
                first = VECTOR_quick_##operation(first, second);                                   \
                best = VECTOR_quick_##operation(best, first);                                      \
                sum += (v[0] + v[1]) + (v[2] + v[3]);                                              \
            }                                                                                      \
            Lanes odd = (Lanes)(sum != sum);                                                       \
            Lane any = 0;                                                                          \
            for (int i = 0; i < GROUP / 4; i++) any |= odd[i];                                     \
            if (!any) items = (const Item *)&best, count = GROUP / 4;                              \
        }                                                                                          \
        return name##_with_care(items, count, identity);                                           \
    }

/* Defines `Integer name(items, count, extreme)`: the first place that holds `extreme` or a NaN. */
#define DEFINE_FIND(name, Item)                                                                    \
    static inline Integer name(const Item *items, int count, Item extreme) {                       \
        int first = count;                                                                         \
        for (int i = 0; i < count; i++) {                                                          \
            int place = (items[i] == extreme) | (items[i] != items[i]) ? i : count;                \
            first = place < first ? place : first;                                                 \
        }                                                                                          \
        return first;                                                                              \
    }

#endif
