/* Integer and vector helpers that the support libraries share. Generated code has its own. */
#pragma once
#include "support.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

/* Picks lanes by their constant positions, which count on from vector `a` into vector `b`. */
#ifdef __clang__
#define SHUFFLED(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define INTEGERS_LIKE(a) __typeof__(((a) < (a))[0]) __attribute__((vector_size(sizeof(a))))
#define SHUFFLED(a, b, ...) __builtin_shuffle(a, b, (INTEGERS_LIKE(a)){__VA_ARGS__})
#endif

/* AVX-512 and Arm have 32 vector registers, and older x86 processors have 16. */
#if VECTOR_BYTES == 64 || defined __aarch64__
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

static inline Integer least(Integer a, Integer b) { return a < b ? a : b; }
static inline Integer most(Integer a, Integer b) { return a > b ? a : b; }
/* The quotient, rounded up. */
static inline Integer steps_in(Integer total, Integer step) { return (total + step - 1) / step; }
static inline Integer round_up(Integer size, Integer unit) { return steps_in(size, unit) * unit; }
