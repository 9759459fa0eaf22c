/* Products of a few rows with a matrix whose columns are adjacent, as in `x @ weights.T`. Each
   item is a dot product, so the matrix is read once and in place. Part of products.c. */

enum { DOT_ROWS = TILE_VECTORS, DOT_COLUMNS = 4, DOTS = DOT_ROWS * DOT_COLUMNS };

/* Makes item `i` of the first vector the sum of the items of vector `i`, for WIDTH vectors. */
INLINE void sum_each(Vector *vectors) {
    UNROLLED for (int round = 1; round <= __builtin_ctz(WIDTH); round++)
        UNROLLED for (int i = 0; i < WIDTH >> round; i++) {
            Vector a = vectors[i], b = vectors[i + (WIDTH >> round)];
            vectors[i] = INTERLEAVED(a, b, 0) + INTERLEAVED(a, b, 1);
        }
}

/* Sets a tile of the result. One at the edge repeats its last row or column, and stores it once.
   Meanwhile the two columns from `ahead` are prefetched. */
static NOINLINE void dot_tile(const Single *one, Integer row, Integer column, const Item *ahead) {
    Integer rows = least(DOT_ROWS, one->rows - row), inner = one->inner;
    Integer columns = least(DOT_COLUMNS, one->columns - column);
    const Item *lefts[DOT_ROWS], *rights[DOT_COLUMNS];
    UNROLLED for (int i = 0; i < DOT_ROWS; i++)
        lefts[i] = left_at(one, row + least(i, rows - 1), 0);
    UNROLLED for (int j = 0; j < DOT_COLUMNS; j++)
        rights[j] = right_at(one, 0, column + least(j, columns - 1));
    const Item *further = ahead + one->right_column;
    Vector totals[DOTS / WIDTH] = {{0}};
#define ADD_TERMS(load)                                                                            \
    UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {                                               \
        Vector items = load(rights[j] + k);                                                        \
        UNROLLED for (int i = 0; i < DOT_ROWS; i++)                                                \
            sums[i * DOT_COLUMNS + j] += load(lefts[i] + k) * items;                               \
    }
#define WHOLE(items) *(const Vector *)(items)
#define REST(items) load_first(items, inner - k)
    for (Integer k = 0; k < inner;) {
        Vector sums[DOTS];
        UNROLLED for (int i = 0; i < DOTS; i++) sums[i] = (Vector){0};
        if (inner - k < WIDTH) {
            ADD_TERMS(REST)
            k = inner;
        }
        for (Integer stop = least(inner, k + 256 * WIDTH); k + WIDTH <= stop; k += WIDTH) {
            __builtin_prefetch(ahead + k, 0, 2), __builtin_prefetch(further + k, 0, 2);
            ADD_TERMS(WHOLE)
        }
        UNROLLED for (int i = 0; i < DOTS; i += WIDTH)
            sum_each(sums + i), totals[i / WIDTH] += sums[i];
    }
#undef ADD_TERMS
#undef WHOLE
#undef REST
    Item *result = (Item *)one->result + row * one->result_row + column;
    for (Integer i = 0; i < rows; i++, result += one->result_row)
        for (Integer j = 0; j < columns; j++)
            result[j] = ((Item *)totals)[i * DOT_COLUMNS + j] + (one->accumulate ? result[j] : 0);
}

static int dot_tiles(void *arguments, Integer part, Integer begin, Integer end) {
    const Single *one = arguments;
    for (Integer column = begin; column < end; column += DOT_COLUMNS)
        for (Integer row = 0; row < one->rows; row += DOT_ROWS)
            dot_tile(one, row, column, right_at(one, 0, column + DOT_COLUMNS + (row ? 2 : 0)));
    return 0;
}

static int is_made_of_dots(const Single *one) {
    Integer limit = is_right_large(one) ? FEW : DOT_ROWS;
    return one->rows <= limit && one->right_inner == 1 && one->inner >= 8 * WIDTH;
}

static int multiply_by_dots(const Single *one) {
    return !support->parallel(dot_tiles, (void *)one, one->columns, 32, work_of(one));
}
