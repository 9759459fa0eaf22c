/* Complex Fourier transforms in double precision, for lengths that are powers of two.

   They stand in for NumPy's loops, which work on one number at a time and plan afresh on each call.
   The radices, the twiddle factors and the order of roundings are NumPy's, so the bits are too. A
   plan is used only if it matches NumPy on a sample. Other lengths go to NumPy's loop. */
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"

enum { LANES = VECTOR_BYTES / 8, LEAST_BITS = 6, MOST_BITS = 20 };

typedef double Reals __attribute__((vector_size(VECTOR_BYTES)));
typedef double Loose __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));
typedef Integer Mask __attribute__((vector_size(VECTOR_BYTES)));
typedef struct { Reals re, im; } Block;
typedef struct { double re, im; } Complex;

typedef void Loop(char **arrays, const Integer *dimensions, const Integer *steps, void *data);
typedef struct { Loop *function; void *data; } Entry;

/* One round of decimation in frequency: each of `groups` transforms becomes `radix` of them, of
   `length` items. With fewer than 8 groups, the lanes of a block are items of one transform. From
   then on they are the same item of several, whose results lie side by side. */
typedef struct {
    Integer radix, groups, length;
    Block *twiddles; /* `radix - 1` for each block or item of `length` */
} Pass;

typedef struct {
    int count; /* 0 if the plan does not give NumPy's bits */
    Pass passes[MOST_BITS / 3 + 1];
} Plan;

static const Support *support;
static _Atomic(Plan *) plans[MOST_BITS + 1];

INLINE Block sum(Block a, Block b) { return (Block){a.re + b.re, a.im + b.im}; }
INLINE Block difference(Block a, Block b) { return (Block){a.re - b.re, a.im - b.im}; }
INLINE Block quarter_turn(Block a) { return (Block){a.im, -a.re}; }

INLINE Reals chosen(Mask mask, Reals a, Reals b) {
    return (Reals)(mask & (Mask)a | ~mask & (Mask)b);
}

/* Transforms x[0], x[step], x[2 * step] and x[3 * step] in place. */
INLINE void transform_four(Block *x, int step) {
    Block even = sum(x[0], x[2 * step]), odd = sum(x[step], x[3 * step]);
    Block across = difference(x[0], x[2 * step]);
    Block turned = quarter_turn(difference(x[step], x[3 * step]));
    x[0] = sum(even, odd), x[2 * step] = difference(even, odd);
    x[step] = sum(across, turned), x[3 * step] = difference(across, turned);
}

INLINE void butterfly(int radix, Block *x, Block *y) {
    if (radix > 2) transform_four(x, radix / 4);
    if (radix == 8) {
        transform_four(x + 1, 2);
        x[3] = (Block){M_SQRT1_2 * (x[3].re + x[3].im), M_SQRT1_2 * (x[3].im - x[3].re)};
        x[5] = quarter_turn(x[5]);
        x[7] = (Block){M_SQRT1_2 * (x[7].im - x[7].re), M_SQRT1_2 * (-x[7].re - x[7].im)};
    }
    UNROLLED for (int j = 0; j < radix / 2; j++) {
        y[j] = radix == 4 ? x[j] : sum(x[2 * j], x[2 * j + 1]);
        y[j + radix / 2] = radix == 4 ? x[j + 2] : difference(x[2 * j], x[2 * j + 1]);
    }
}

INLINE void run_radix(int radix, const Pass *pass, Block *items) {
    int is_early = pass->groups < 8;
    Integer places = is_early ? pass->length / LANES : pass->length;
    /* The first item has no twiddle factor. Multiplying by 1 could change the sign of a zero. */
    Mask is_first = is_early ? (Mask){-1} : ~(Mask){0};
    for (Integer place = 0; place < places; place++) {
        const Block *twiddles = pass->twiddles + place * (radix - 1) - 1;
        Block x[8], y[8];
        UNROLLED for (int j = 0; j < radix; j++) x[j] = items[place + j * places];
        butterfly(radix, x, y);
        UNROLLED for (int j = 1; j < radix; j++) {
            if (pass->length == 1) break;
            Block w = twiddles[j], z = y[j];
            y[j] = (Block){z.re * w.re + z.im * w.im, z.im * w.re - z.re * w.im};
            if (place) continue;
            y[j] = (Block){chosen(is_first, z.re, y[j].re), chosen(is_first, z.im, y[j].im)};
        }
        UNROLLED for (int j = 0; j < radix; j++) items[place + j * places] = y[j];
    }
}

/* Divides one group in place. The new groups follow one another. */
static NOINLINE void run_pass(const Pass *pass, Block *items) {
    if (pass->radix == 8) run_radix(8, pass, items);
    else if (pass->radix == 4) run_radix(4, pass, items);
    else run_radix(2, pass, items);
}

#if VECTOR_BYTES == 64
#define EVERY_OTHER(k) k, k + 2, k + 4, k + 6, k + 8, k + 10, k + 12, k + 14
#define IN_TURN(k) k, k + 8, k + 1, k + 9, k + 2, k + 10, k + 3, k + 11
#elif VECTOR_BYTES == 32
#define EVERY_OTHER(k) k, k + 2, k + 4, k + 6
#define IN_TURN(k) k, k + 4, k + 1, k + 5
#else
#define EVERY_OTHER(k) k, k + 2
#define IN_TURN(k) k, k + 2
#endif

INLINE Block unzipped(Block a) {
    return (Block){SHUFFLED(a.re, a.im, EVERY_OTHER(0)), SHUFFLED(a.re, a.im, EVERY_OTHER(1))};
}

INLINE Block zipped(Block a) {
    return (Block){SHUFFLED(a.re, a.im, IN_TURN(0)), SHUFFLED(a.re, a.im, IN_TURN(LANES / 2))};
}

/* Where results go. Exchanging the two parts of each item, before a transform and after it, makes
   it the backward one. */
typedef struct {
    Integer step;
    double factor;
    int is_backward;
} Output;

/* Completes the groups in the lanes of `items`, depth first so that they soon fit in the cache. */
static void finish(const Pass *pass, Block *items, char *first, const Output *output) {
    run_pass(pass, items);
    Integer step = output->step;
    for (Integer j = 0; j < pass->radix; j++, first += pass->groups * step) {
        if (pass->length > 1) {
            finish(pass + 1, items + j * pass->length, first, output);
            continue;
        }
        Reals re = items[j].re * output->factor, im = items[j].im * output->factor;
        Block pairs = zipped(output->is_backward ? (Block){im, re} : (Block){re, im});
        if (step == sizeof(Complex)) {
            ((Loose *)first)[0] = pairs.re, ((Loose *)first)[1] = pairs.im;
            continue;
        }
        items[j] = pairs;
        for (int k = 0; k < LANES; k++)
            memcpy(first + k * step, (Complex *)&items[j] + k, sizeof(Complex));
    }
}

/* Puts `rows[k]`, each of `count` blocks, in lane k of `to`, a square of lanes at a time. */
static void transpose(const Block **rows, Integer count, Block *to) {
    for (Integer square = 0; square < 2 * count; square++) {
        Reals x[LANES], y[LANES];
        UNROLLED for (int k = 0; k < LANES; k++) x[k] = ((const Reals *)rows[k])[square];
        UNROLLED for (int round = 1; round < LANES; round *= 2) {
            UNROLLED for (int k = 0; k < LANES / 2; k++) {
                Block pair = zipped((Block){x[k], x[k + LANES / 2]});
                y[2 * k] = pair.re, y[2 * k + 1] = pair.im;
            }
            UNROLLED for (int k = 0; k < LANES; k++) x[k] = y[k];
        }
        UNROLLED for (int k = 0; k < LANES; k++)
            ((Reals *)&to[square / 2 * LANES + k])[square % 2] = x[k];
    }
}

/* Transforms one row, as the loop's `steps` lay it out, with room for 2 * n items. */
static void transform(const Plan *plan, Integer n, int is_backward, char **row,
                      const Integer *steps, Block *room) {
    Integer blocks = n / LANES, step = steps[3];
    for (Integer i = 0; i < blocks; i++) {
        const char *first = row[0] + i * LANES * step;
        for (int k = 0; k < LANES && step != sizeof(Complex); k++)
            memcpy((Complex *)&room[i] + k, first + k * step, sizeof(Complex));
        const Loose *pairs = (const Loose *)(step == sizeof(Complex) ? first : (char *)&room[i]);
        Block items = unzipped((Block){pairs[0], pairs[1]});
        room[i] = is_backward ? (Block){items.im, items.re} : items;
    }
    const Pass *pass = plan->passes;
    for (; pass->groups < 8; pass++)
        for (Integer k = 0; k < pass->groups; k++) run_pass(pass, room + k * blocks / pass->groups);
    /* After a radix of 2 and one of 8, the even groups lie before the odd ones. */
    Integer count = blocks / pass->groups, halves = pass->groups / 8;
    Output output = {steps[4], *(double *)row[1], is_backward};
    for (Integer group = 0; group < pass->groups; group += LANES) {
        const Block *rows[LANES];
        for (Integer k = 0, at = group; k < LANES; k++, at++)
            rows[k] = room + (halves == 2 ? at % 2 * 8 + at / 2 : at) * count;
        transpose(rows, count, room + blocks);
        finish(pass, room + blocks, row[2] + group * output.step, &output);
    }
}

/* exp(2 pi i k / n) for k below n / 2, from an angle in the first octant. */
static Complex root_directly(Integer k, Integer n) {
    Integer octant = 8 * k / n, rest = 8 * k % (2 * n);
    double angle = (octant % 2 ? 2 * n - rest : rest) * (M_PI_4 / n);
    Complex z = octant % 2 ? (Complex){sin(angle), cos(angle)} : (Complex){cos(angle), sin(angle)};
    return octant < 2 ? z : (Complex){-z.im, z.re};
}

/* Fills in the twiddle factors. NumPy makes each as a product of a coarse root and a fine one. */
static NOINLINE void fill_twiddles(const Plan *plan, Integer n) {
    Complex fine[1 << MOST_BITS / 2], coarse[1 << MOST_BITS / 2];
    Integer span = 2;
    while (span * span <= n / 2) span *= 2;
    for (Integer k = 0; k < span; k++) fine[k] = root_directly(k, n);
    for (Integer k = 0; k * span < n / 2; k++) coarse[k] = root_directly(k * span, n);
    for (const Pass *pass = plan->passes; pass < plan->passes + plan->count; pass++) {
        Integer copies = pass->groups < 8 ? 1 : LANES;
        for (Integer lane = 0; lane < pass->length * copies; lane++)
            for (Integer j = 1; j < pass->radix; j++) {
                Integer k = j * pass->groups * (lane / copies), folded = 2 * k > n ? n - k : k;
                Complex a = fine[folded & (span - 1)], b = coarse[folded >> __builtin_ctzll(span)];
                double im = ROUNDED(a.re * b.im) + ROUNDED(a.im * b.re);
                Block *block = &pass->twiddles[lane / LANES * (pass->radix - 1) + j - 1];
                block->re[lane % LANES] = ROUNDED(a.re * b.re) - ROUNDED(a.im * b.im);
                block->im[lane % LANES] = 2 * k > n ? -im : im;
            }
    }
}

static int gives_the_same_bits(const Plan *plan, Integer n, int is_backward, const Entry *numpy,
                               Block *room) {
    double *sample = malloc(3 * n * sizeof(Complex)), factor = 1;
    if (!sample) return 0;
    for (Integer i = 0; i < 2 * n; i++) sample[i] = (i * i % 1009 - 500) / 499.0;
    Integer steps[] = {0, 0, 0, sizeof(Complex), sizeof(Complex)};
    char *ours[] = {(char *)sample, (char *)&factor, (char *)(sample + 2 * n)};
    char *theirs[] = {ours[0], ours[1], (char *)(sample + 4 * n)};
    transform(plan, n, is_backward, ours, steps, room);
    numpy->function(theirs, (Integer[]){1, n, n}, steps, numpy->data);
    int are_same = !memcmp(ours[2], theirs[2], n * sizeof(Complex));
    free(sample);
    return are_same;
}

/* The plan for 2 ** bits items, which is kept for good; null if memory ran out. */
static NOINLINE Plan *new_plan(int bits, int is_backward, const Entry *numpy, Block *room) {
    Plan made = {0}, *plan, *earlier = NULL;
    Integer n = 1 << bits, blocks = sizeof(Plan) / sizeof(Block) + 1, starts[MOST_BITS];
    /* Every radix is 8, but for a 2 at the start or a 4 at the end. */
    for (Integer groups = 1; groups < n; groups *= made.passes[made.count++].radix) {
        Integer radix = groups == 1 && bits % 3 == 1 ? 2 : n / groups == 4 ? 4 : 8;
        Pass pass = made.passes[made.count] = (Pass){radix, groups, n / groups / radix};
        starts[made.count] = blocks;
        blocks += (radix - 1) * (groups < 8 ? pass.length / LANES : pass.length);
    }
    if (!(plan = aligned_alloc(sizeof(Block), blocks * sizeof(Block)))) return NULL;
    *plan = made;
    for (int k = 0; k < plan->count; k++) plan->passes[k].twiddles = (Block *)plan + starts[k];
    fill_twiddles(plan, n);
    if (!gives_the_same_bits(plan, n, is_backward, numpy, room)) plan->count = 0;
    if (atomic_compare_exchange_strong(&plans[bits], &earlier, plan)) return plan;
    free(plan);
    return earlier;
}

static void run(int is_backward, char **arrays, const Integer *dimensions, const Integer *steps,
                const Entry *numpy) {
    Integer n = dimensions[1];
    int bits = n ? __builtin_ctzll(n) : 0;
    int fits = n == dimensions[2] && n == 1LL << bits && bits >= LEAST_BITS && bits <= MOST_BITS;
    Block *room = fits ? support->acquire(2 * n, 2 * n, sizeof(Complex)) : NULL;
    Plan *plan = room ? plans[bits] : NULL;
    if (room && !plan) plan = new_plan(bits, is_backward, numpy, room);
    if (!plan || !plan->count) numpy->function(arrays, dimensions, steps, numpy->data);
    for (Integer i = 0; i < dimensions[0] && plan && plan->count; i++) {
        char *row[3];
        for (int k = 0; k < 3; k++) row[k] = arrays[k] + i * steps[k];
        transform(plan, n, is_backward, row, steps, room);
    }
    support->release(room);
}

/* These are loops of ufuncs, whose data is the entry of NumPy's loop of the same name. */
EXPORT void fft(char **arrays, const Integer *dimensions, const Integer *steps, void *numpy) {
    run(0, arrays, dimensions, steps, numpy);
}

EXPORT void ifft(char **arrays, const Integer *dimensions, const Integer *steps, void *numpy) {
    run(1, arrays, dimensions, steps, numpy);
}

EXPORT void install(Support *table) { support = table; }
