/* Matrix products of one real type, `Item`. Included by products.c once for each. */

#define Vector NAMED(Vector)
typedef Item Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Item))));

#ifndef WIDTH
#define WIDTH ((Integer)(VECTOR_BYTES / sizeof(Item)))
/* A tile of the result stays in registers: 32 of them on AVX-512 and Arm, else 16. */
#if VECTOR_BYTES == 64 || defined __aarch64__
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif
#define TILE_ROWS 6
#define PANEL (TILE_VECTORS * WIDTH)
/* Rows of the right matrix taken at once: a panel of them fits the first-level cache. */
#define DEPTH 128
#define BAND (32 * TILE_ROWS)
#define UNROLLED _Pragma("GCC unroll 8")
#define INLINE static inline __attribute__((always_inline))
#endif

/* `rows` and `vectors` are constants. Only the first `columns` columns are stored. */
INLINE void NAMED(tile)(int rows, int vectors, const Single *one, Item *result, const Item *left,
                        const Item *panel, Integer panel_row, Integer depth, Integer columns,
                        int add) {
    Vector sums[TILE_ROWS][TILE_VECTORS];
    Integer left_row = one->left_row, left_inner = one->left_inner, result_row = one->result_row;
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) {
            sums[i][j] = (Vector){0};
            __builtin_prefetch(result + i * result_row + (j + 1) * WIDTH - 1, 1);
        }
    for (Integer k = 0; k < depth; k++, left += left_inner, panel += panel_row)
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++)
                sums[i][j] += left[i * left_row] * ((const Vector *)panel)[j];
    if (columns == vectors * WIDTH) {
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++) {
                Vector *place = (Vector *)(result + i * result_row) + j;
                *place = add ? *place + sums[i][j] : sums[i][j];
            }
        return;
    }
    Item spilled[TILE_ROWS][PANEL];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) ((Vector *)spilled[i])[j] = sums[i][j];
    for (int i = 0; i < rows; i++, result += result_row)
        for (int j = 0; j < columns; j++)
            result[j] = add ? result[j] + spilled[i][j] : spilled[i][j];
}

INLINE void NAMED(tiles)(int vectors, const Single *one, Item *result, const Item *left,
                         Integer rows, const Item *panel, Integer panel_row, Integer depth,
                         Integer columns, int add) {
#define TILE(height)                                                                               \
    NAMED(tile)(height, vectors, one, result, left, panel, panel_row, depth, columns, add),        \
        rows -= height, result += height * one->result_row, left += height * one->left_row
    while (rows >= TILE_ROWS && rows != 8) TILE(TILE_ROWS);
    while (rows >= 4) TILE(4);
    while (rows) TILE(1);
#undef TILE
}

/* Copies part of the right matrix into rows of `width` items, padded with zeros. */
static void NAMED(pack)(Item *restrict panel, Integer width, const Single *one, const Item *right,
                        Integer depth, Integer columns) {
    Integer right_inner = one->right_inner, right_column = one->right_column;
    if (columns < width) memset(panel, 0, depth * width * sizeof(Item));
    if (right_column == 1 && columns == PANEL) {
        for (Integer k = 0; k < depth; k++)
            memcpy(panel + k * PANEL, right + k * right_inner, PANEL * sizeof(Item));
        return;
    }
    for (Integer j = 0; j < columns; j++)
        for (Integer k = 0; k < depth; k++)
            panel[k * width + j] = right[k * right_inner + j * right_column];
}

static void NAMED(multiply_panel)(const Single *one, Integer first_row, Integer rows,
                                  Integer first_column, Integer columns) {
    _Alignas(64) Item packed[DEPTH * PANEL];
    Item *result = (Item *)one->result + first_row * one->result_row + first_column;
    Integer width = columns <= WIDTH ? WIDTH : columns <= 2 * WIDTH ? 2 * WIDTH : PANEL;
    int in_place = one->right_column == 1 && columns == width && rows <= 3 * TILE_ROWS;
    Integer blocks = (one->inner + DEPTH - 1) / DEPTH, step = (one->inner + blocks - 1) / blocks;
    for (Integer k = 0; k < one->inner; k += step) {
        Integer depth = least(step, one->inner - k), stride = in_place ? one->right_inner : width;
        const Item *left =
            (const Item *)one->left + first_row * one->left_row + k * one->left_inner;
        const Item *panel =
            (const Item *)one->right + k * one->right_inner + first_column * one->right_column;
        if (!in_place) NAMED(pack)(packed, width, one, panel, depth, columns), panel = packed;
#define TILES(count) \
    NAMED(tiles)(count, one, result, left, rows, panel, stride, depth, columns, !!k)
        if (width == WIDTH) TILES(1);
        else if (width == PANEL) TILES(TILE_VECTORS);
        else TILES(2);
#undef TILES
    }
}

/* Takes the rows in bands, whose part of the left matrix stays in the second-level cache. */
static void NAMED(multiply_block)(const Single *one, Integer first_row, Integer end_row,
                                  Integer first_column, Integer end_column) {
    for (Integer row = first_row, rows; row < end_row; row += rows) {
        rows = end_row - row < 3 * BAND / 2 ? end_row - row : BAND;
        for (Integer column = first_column; column < end_column; column += PANEL)
            NAMED(multiply_panel)(one, row, rows, column, least(PANEL, end_column - column));
    }
}

static int NAMED(multiply_columns)(void *arguments, Integer part, Integer begin, Integer end) {
    const Single *one = arguments;
    NAMED(multiply_block)(one, 0, one->rows, begin, end);
    return 0;
}

static int NAMED(multiply_rows)(void *arguments, Integer part, Integer begin, Integer end) {
    const Single *one = arguments;
    NAMED(multiply_block)(one, begin, end, 0, one->columns);
    return 0;
}

/* For a single row and a right matrix too large for the cache, which is best read along its rows.
   The columns are a whole number of vectors. */
static int NAMED(add_scaled_rows)(void *arguments, Integer part, Integer begin, Integer end) {
    const Single *one = arguments;
    Item *result = (Item *)one->result;
    Integer stride = one->right_inner;
    memset(result + begin, 0, (end - begin) * sizeof(Item));
    for (Integer k = 0; k < one->inner; k += 8) {
        const Item *right = (const Item *)one->right + k * stride;
        Integer depth = least(8, one->inner - k);
        for (Integer j = begin; j < end; j += WIDTH) {
            Vector sum = {0};
            UNROLLED for (int i = 0; i < depth; i++)
                sum += ((const Item *)one->left)[k + i] * *(const Vector *)(right + i * stride + j);
            *(Vector *)(result + j) += sum;
        }
    }
    return 0;
}

/* For a single row whose items are adjacent, like those in each column of the right matrix. */
static int NAMED(dot_columns)(void *arguments, Integer part, Integer begin, Integer end) {
    const Single *one = arguments;
    const Item *left = (const Item *)one->left;
    for (Integer column = begin; column < end; column++) {
        const Item *right = (const Item *)one->right + column * one->right_column;
        double total = 0;
        Integer k = 0;
        while (one->inner - k >= WIDTH) {
            Vector sums[4] = {{0}};
            Integer stop = least(one->inner, k + 256 * WIDTH);
            for (; k + 4 * WIDTH <= stop; k += 4 * WIDTH)
                UNROLLED for (int j = 0; j < 4; j++)
                    sums[j] += ((const Vector *)(left + k))[j] * ((const Vector *)(right + k))[j];
            for (; k + WIDTH <= stop; k += WIDTH)
                sums[0] += *(const Vector *)(left + k) * *(const Vector *)(right + k);
            Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
            total += NAMED(sum)((const Item *)&sum, WIDTH, 0);
        }
        for (; k < one->inner; k++) total += left[k] * right[k];
        ((Item *)one->result)[column] = total;
    }
    return 0;
}

static int NAMED(multiply)(const Single *one) {
    /* Reading the right matrix takes about as long as multiplying it by a few rows. */
    Integer work = (one->rows + 4) * one->inner * (one->columns + WIDTH) * sizeof(Item) / 4;
    void *arguments = (void *)one;
    if (one->rows == 1 && one->left_inner == 1 && one->right_inner == 1)
        return !support->parallel(NAMED(dot_columns), arguments, one->columns, 1, work);
    if (one->rows == 1 && one->left_inner == 1 && one->right_column == 1 &&
        one->columns % WIDTH == 0 && one->inner * one->columns * sizeof(Item) > 1 << 20) {
        Integer granule = one->columns >= 2048 ? 512 : one->columns >= 512 ? 256 : 128;
        return !support->parallel(NAMED(add_scaled_rows), arguments, one->columns, granule, work);
    }
    if (one->columns >= 2 * PANEL && 4 * one->columns >= one->rows)
        return !support->parallel(NAMED(multiply_columns), arguments, one->columns, PANEL, work);
    return !support->parallel(NAMED(multiply_rows), arguments, one->rows, 8 * TILE_ROWS, work);
}

/* For products too small for BLAS, or too large for its 32-bit sizes. */
static int NAMED(multiply_complex)(const Single *one) {
    for (Integer i = 0; i < one->rows; i++)
        for (Integer j = 0; j < one->columns; j++) {
            const Item *a = (const Item *)one->left + 2 * i * one->left_row;
            const Item *b = (const Item *)one->right + 2 * j * one->right_column;
            double real = 0, imaginary = 0;
            for (Integer k = 0; k < one->inner; k++) {
                real += a[0] * b[0] - a[1] * b[1], imaginary += a[0] * b[1] + a[1] * b[0];
                a += 2 * one->left_inner, b += 2 * one->right_inner;
            }
            Item *place = (Item *)one->result + 2 * (i * one->result_row + j);
            place[0] = real, place[1] = imaginary;
        }
    return 0;
}

#undef Vector
