/* MatrixProduct of the real type `Item`, which the compiler's command line defines. It runs on our
   own pool: the threads of BLAS would spin against ours, and BLAS has no way to run one call
   serially without changing a setting of the whole process. */
#include <sched.h>
#include <stdatomic.h>

#include "folds.h"
#include "parts.h"
#include "product_batches.h"
#include "product_tiles.h"

static const Support *support;

DEFINE_FOLD(sum_items, add, Item, BY_TYPE(int, Integer))

static inline const Item *left_at(const Single *one, Integer row, Integer k) {
    return (const Item *)one->left + row * one->left_row + k * one->left_inner;
}

static inline const Item *right_at(const Single *one, Integer k, Integer column) {
    return (const Item *)one->right + k * one->right_inner + column * one->right_column;
}

/* Reading the right matrix takes about as long as multiplying it by a few rows. */
static inline Integer work_of(const Single *one) {
    return (one->rows + 3) * one->inner * (one->columns + WIDTH) * sizeof(Item) / 4;
}

#include "product_blocks.h"
#include "product_dots.h"
#include "product_vectors.h"

static int multiply_whole(const Single *one) {
    if (one->rows > 1 && !is_made_of_dots(one)) return multiply_matrices(one, 0);
    if (one->left_inner == 1) return one->rows > 1 ? multiply_by_dots(one) : multiply_vector(one);
    /* The items of each of these few rows are first made adjacent. */
    Item small[256];
    Integer size = one->rows * one->inner;
    Item *rows = size <= 256 ? small : support->acquire(size, size, sizeof(Item));
    TRY(!rows);
    for (Integer i = 0; i < one->rows; i++)
        for (Integer k = 0; k < one->inner; k++) rows[i * one->inner + k] = *left_at(one, i, k);
    Single adjacent = *one;
    adjacent.left = rows, adjacent.left_row = one->inner, adjacent.left_inner = 1;
    int failed = multiply_whole(&adjacent);
    if (rows != small) support->release(rows);
    return failed;
}

/* The distance between the results of parts, which share no cache line. */
static Integer part_size(const Single *one) { return round_up(one->rows * one->columns, 32); }

static int multiply_part(void *arguments, Integer part, Integer begin, Integer end) {
    Single one = *(const Single *)arguments;
    one.result = (Item *)one.result + part * part_size(&one);
    one.left = left_at(&one, 0, begin), one.right = right_at(&one, begin, 0);
    one.inner = end - begin, one.accumulate = 0;
    return multiply_whole(&one);
}

/* Where the result is small and the sums are long, threads divide the sums. */
static int multiply_in_parts(const Single *one) {
    Integer inner = one->inner, size = part_size(one), least_part = one->rows == 1 ? 32 : 256;
    int is_long = one->rows == 1 ? one->right_inner != 1 && one->columns < 16 * inner
                                 : size <= 1 << 15 && inner >= 4 * (one->rows + one->columns);
    if (!is_long || inner < 2 * least_part || work_of(one) < WORK_WORTH_SHARING)
        return multiply_whole(one);
    Integer granule = inner / 32 > least_part ? inner / 256 * 8 : least_part;
    Single shared = *one;
    shared.result = support->acquire(steps_in(inner, granule) * size, 0, sizeof(Item));
    TRY(!shared.result);
    int parts = support->parallel(multiply_part, &shared, inner, granule, work_of(one));
    Item ones[MAXIMUM_PARTS];
    for (int part = 0; part < parts; part++) ones[part] = 1;
    weighted_sum(one->result, ones, shared.result, parts, size, one->rows * one->columns,
                 one->accumulate);
    support->release(shared.result);
    return !parts;
}

/* A result of a few columns would leave vectors partly empty. */
static int is_better_transposed(const Single *one) {
    if (one->columns > FEW || one->rows < 2 * WIDTH || one->rows <= one->columns) return 0;
    if (one->left_row == 1) return one->inner >= 64;
    Single flipped = transposed(one, 0);
    return one->columns <= WIDTH / 2 && is_made_of_dots(&flipped);
}

static int multiply_transposed(const Single *one) {
    Item *result = one->result, *other = support->acquire(part_size(one), 0, sizeof(Item));
    TRY(!other);
    Single flipped = transposed(one, other);
    int failed = multiply_in_parts(&flipped);
    for (Integer i = 0; i < one->rows; i++)
        for (Integer j = 0; j < one->columns; j++, result++)
            *result = other[j * one->rows + i] + (one->accumulate ? *result : 0);
    support->release(other);
    return failed;
}

/* The memory in which a product keeps its packed right matrix from one call to the next. */
typedef struct {
    atomic_int state;
    _Alignas(64) Item panels[];
} Packed;
enum { EMPTY, FILLING, FULL };
/* In items. One row gains from panels only while they stay in the cores' own caches. */
enum { MOST_KEPT_FOR_A_ROW = (2 << 20) / sizeof(Item) };

static int pack_some_panels(void *arguments, Integer part, Integer begin, Integer end) {
    const Single *one = arguments;
    Prefetch nothing = {0};
    pack((Item *)one->result + begin * one->inner, right_at(one, 0, begin), one->inner, end - begin,
         one->right_inner, one->right_column, &nothing);
    return 0;
}

/* Several threads may arrive at once, each with other rows. The first packs, and the rest wait. */
static int fill(Packed *packed, Single one) {
    int empty = EMPTY;
    if (packed->state == EMPTY && atomic_compare_exchange_strong(&packed->state, &empty, FILLING)) {
        Integer work = 4 * sizeof(Item) * one.inner * one.columns;
        one.result = packed->panels;
        int parts = support->parallel(pack_some_panels, &one, one.columns, PANEL, work);
        packed->state = FULL;
        TRY(!parts);
    }
    while (packed->state != FULL) sched_yield();
    return 0;
}

/* A product's packed right matrix, if it has room for one and any use for it. */
static Packed *packed_of(const Product *product) {
    Integer header = sizeof(Packed) / sizeof(Item);
    Integer size = header + product->inner * round_up(product->columns, WIDTH);
    int is_useful = product->rows > 1 ? product->columns > 1
                                      : product->columns >= PANEL && size <= MOST_KEPT_FOR_A_ROW;
    return is_useful && size <= product->packed_items ? product->packed : 0;
}

static int multiply_batch_items(void *arguments, Integer part, Integer begin, Integer end) {
    const Packed *packed = packed_of(arguments);
    for (Integer item = begin; item < end; item++) {
        Single one = single_product(arguments, item, sizeof(Item));
        if (is_better_transposed(&one)) TRY(multiply_transposed(&one));
        else TRY(packed ? multiply_matrices(&one, packed->panels) : multiply_in_parts(&one));
    }
    return 0;
}

static int multiply(const Product *product) {
    Integer count = batch_size(product), size = product->rows * product->columns;
    if (!count || !size) return 0;
    if (!product->inner) {
        if (!product->accumulate) memset(product->result, 0, count * size * sizeof(Item));
        return 0;
    }
    TRY(packed_of(product) && fill(product->packed, single_product(product, 0, sizeof(Item))));
    /* A few large products are better shared out one by one. */
    if (count < 8) return multiply_batch_items((void *)product, 0, 0, count);
    Integer work = count * ((double)size * product->inner + 500);
    return !support->parallel(multiply_batch_items, (void *)product, count, 1, work);
}

EXPORT void install(Support *table) {
    support = table;
    table->multiply[BY_TYPE(FLOAT32, FLOAT64)] = multiply;
}
