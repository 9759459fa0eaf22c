/* MatrixProduct. Large and complex products go to BLAS. The others run on our own pool:
   BLAS would wake its threads for them, which then spin against ours, and it has no
   way to run one call serially without changing a setting of the whole process. */
#include <limits.h>
#include <string.h>

#include "folds.h"

/* Sizes count multiplications. LARGEST_OWN_PRODUCT comes from the compiler's command line. */
#define LARGEST_OWN_COMPLEX_PRODUCT 64.0
#define LARGEST_SERIAL_BLAS 4096.0
enum { FEWEST_ROWS_TO_SHARE = 32, WORK_WORTH_SHARING = 1 << 17, MOST_STREAMED = 64 };

typedef void Gemm(const char *, const char *, const int *, const int *, const int *, const void *,
                  const void *, const int *, const void *, const int *, const void *, void *,
                  const int *);
typedef void Gemv(const char *, const int *, const int *, const void *, const void *, const int *,
                  const void *, const int *, const void *, void *, const int *);

/* One matrix product; strides count items. The result's columns are adjacent. */
typedef struct {
    char *result;
    const char *left, *right;
    Integer rows, inner, columns;
    Integer result_row, left_row, left_inner, right_inner, right_column;
} Single;

/* Blocks of `rows` by `columns` items of the result, of which `across` stand side by side. */
typedef struct {
    const Single *one;
    Integer rows, columns, across;
    int symmetric; /* only the upper half need be computed */
} Grid;

/* A few rows of the left matrix and one panel, of which only the first `columns` count. */
typedef struct {
    void *result;
    const void *left, *panel;
    Integer result_row, left_row, left_inner, depth, columns;
    int add;
} Tile;

static const Support *support;
static Gemm *gemms[4];
static Gemv *gemvs[4];

static inline Integer least(Integer a, Integer b) { return a < b ? a : b; }

DEFINE_FOLD(sum_float, add, float, int)
DEFINE_FOLD(sum_double, add, double, Integer)

/* The size, a multiple of `unit`, of the fewest equal steps of about `most` that cover `total`. */
static Integer even_step(Integer total, Integer most, Integer unit) {
    Integer steps = (total + most - 1) / most;
    return ((total + steps - 1) / steps + unit - 1) / unit * unit;
}

static int is_symmetric(const Single *one) {
    return one->left == one->right && one->rows == one->columns &&
           one->left_row == one->right_column && one->left_inner == one->right_inner;
}

/* Each block reads its rows of one matrix and packs its columns of the other, so blocks are made
   as few as will keep the threads evenly busy. */
static Grid grid_for(const Single *one, Integer work, Integer row_unit, Integer column_unit) {
    Grid grid = {one, one->rows, one->columns, 1, is_symmetric(one) && one->rows > 2 * column_unit};
    int threads = work < 2 * WORK_WORTH_SHARING ? 1 : support->threads;
    int wanted = threads > 1 && (threads & (threads - 1) || grid.symmetric) ? 3 * threads : threads;
    for (int blocks = 1; threads > 1 && blocks < 4 * threads; blocks *= 2) {
        int by_rows = grid.rows > 2 * grid.columns || grid.columns < 2 * column_unit;
        if (blocks >= wanted && (by_rows ? grid.rows : 2 * grid.columns) < 768) break;
        if (by_rows) grid.rows = even_step(grid.rows, (grid.rows + 1) / 2, row_unit);
        else grid.columns = even_step(grid.columns, (grid.columns + 1) / 2, column_unit);
    }
    grid.across = (one->columns + grid.columns - 1) / grid.columns;
    return grid;
}

typedef float Vector_float __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(float))));
typedef double Vector_double __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(double))));
#define Vector NAMED(Vector)
#define WIDTH ((Integer)(VECTOR_BYTES / sizeof(Item)))
#define UNROLLED _Pragma("GCC unroll 16")
#define INLINE static inline __attribute__((always_inline))

#define Item float
#define NAMED(name) name##_float
#include "product_vectors.h"
#include "product_tiles.h"
#undef Item
#undef NAMED
#define Item double
#define NAMED(name) name##_double
#include "product_vectors.h"
#include "product_tiles.h"

static int kind_of(Type type) {
    return type == FLOAT32 ? 0 : type == FLOAT64 ? 1 : type == COMPLEX64 ? 2 : 3;
}
static const int item_bytes[4] = {4, 8, 8, 16};

/* A vector times a matrix is computed as one row, whichever side it stood on. */
static Single single_product(const Product *product, Integer batch_item) {
    const Matrices *left = &product->left, *right = &product->right;
    int bytes = item_bytes[kind_of(product->type)];
    Integer size = product->rows * product->columns;
    Single one = {
        (char *)product->result + batch_item * size * bytes, left->data, right->data,
        product->rows, product->inner, product->columns, product->columns,
        left->row_stride, left->column_stride, right->row_stride, right->column_stride,
    };
    for (int axis = product->batch_rank - 1; axis >= 0; axis--) {
        Integer index = batch_item % product->batch[axis];
        batch_item /= product->batch[axis];
        one.left += index * left->batch_strides[axis] * bytes;
        one.right += index * right->batch_strides[axis] * bytes;
    }
    if (one.columns > 1) return one;
    return (Single){one.result, one.right, one.left, 1, one.inner, one.rows, one.rows,
                    0, one.right_inner, one.left_inner, one.left_row};
}

/* How BLAS, which counts columns first, sees the transpose of a matrix. A leading dimension of 0
   means that it cannot address the matrix. */
typedef struct {
    char transposed;
    int leading;
} Layout;

static Layout layout_of(Integer rows, Integer columns, Integer row_stride, Integer column_stride) {
    Layout layout = {'N', 0};
    Integer leading = 0;
    if ((columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns)) {
        leading = rows == 1 ? columns : row_stride;
    } else if ((rows == 1 || row_stride == 1) && (columns == 1 || column_stride >= rows)) {
        leading = columns == 1 ? rows : column_stride;
        layout.transposed = 'T';
    }
    if (leading <= INT_MAX && rows <= INT_MAX && columns <= INT_MAX) layout.leading = leading;
    return layout;
}

/* Returns whether BLAS could do it. */
static int multiply_with_blas(const Single *one, int kind) {
    static const float float_one[2] = {1, 0};
    static const double double_one[2] = {1, 0}, zero[2] = {0, 0};
    const void *unit = kind % 2 ? (const void *)double_one : (const void *)float_one;
    Layout left = layout_of(one->rows, one->inner, one->left_row, one->left_inner);
    Layout right = layout_of(one->inner, one->columns, one->right_inner, one->right_column);
    if (!gemms[kind] || !left.leading || !right.leading) return 0;
    int rows = one->rows, inner = one->inner, columns = one->columns, adjacent = 1;
    if (rows > 1) {
        gemms[kind](&right.transposed, &left.transposed, &columns, &rows, &inner, unit, one->right,
                    &right.leading, one->left, &left.leading, zero, one->result, &columns);
        return 1;
    }
    int plain = right.transposed == 'N', step = left.transposed == 'N' ? 1 : left.leading;
    /* Some versions of gemv scale the old result by zero, which would keep a NaN. */
    memset(one->result, 0, one->columns * item_bytes[kind]);
    gemvs[kind](&right.transposed, plain ? &columns : &inner, plain ? &inner : &columns, unit,
                one->right, &right.leading, one->left, &step, zero, one->result, &adjacent);
    return 1;
}

static int (*const own_products[4])(const Single *) = {
    multiply_float, multiply_double, multiply_complex_float, multiply_complex_double};

static int multiply_batch_items(void *arguments, Integer part, Integer begin, Integer end) {
    const Product *product = arguments;
    for (Integer item = begin; item < end; item++) {
        Single one = single_product(product, item);
        TRY(own_products[kind_of(product->type)](&one));
    }
    return 0;
}

static int multiply(const Product *product) {
    int kind = kind_of(product->type);
    Integer count = 1, size = product->rows * product->columns;
    for (int axis = 0; axis < product->batch_rank; axis++) count *= product->batch[axis];
    if (!count || !size) return 0;
    if (!product->inner) {
        memset(product->result, 0, count * size * item_bytes[kind]);
        return 0;
    }
    double each = (double)size * product->inner;
    int thin = product->rows == 1 || product->columns == 1;
    Single first = single_product(product, 0);
    /* Here the large matrix is read once, in the order in which it lies, and BLAS is slower. */
    int streamed = (first.rows <= MOST_STREAMED && first.right_inner == 1) ||
                   (first.columns <= MOST_STREAMED && first.left_inner == 1);
    int own = thin || streamed || each <= LARGEST_OWN_PRODUCT || is_symmetric(&first);
    if (kind >= 2 ? each > LARGEST_OWN_COMPLEX_PRODUCT : !own) {
        for (Integer item = 0; item < count; item++) {
            Single one = single_product(product, item);
            TRY(!multiply_with_blas(&one, kind) && own_products[kind](&one));
        }
        if (each > LARGEST_SERIAL_BLAS) support->stand_aside();
        return 0;
    }
    /* A few large products are better shared out one by one. */
    if (count < 8) return multiply_batch_items((void *)product, 0, 0, count);
    Integer work = count * (each + 500);
    return !support->parallel(multiply_batch_items, (void *)product, count, 1, work);
}

EXPORT void install(Support *table) {
    support = table;
    table->multiply = multiply;
}

/* `kind` counts float32, float64, complex64 and complex128. */
EXPORT void install_blas(int kind, Gemm *gemm, Gemv *gemv) {
    gemvs[kind] = gemv;
    gemms[kind] = gemm;
}
