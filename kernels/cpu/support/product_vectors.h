/* Products of one row of adjacent items with a matrix, which is read once, in the order in which it
   lies in memory. Included by products.c once for each real type, `Item`. */

/* `count` is a constant. The sums of that many columns share their loads of the row. */
INLINE void NAMED(dots)(int count, const Single *one, Integer column) {
    const Item *left = (const Item *)one->left;
    Integer inner = one->inner, across = one->right_column, k = 0;
    const Item *right = (const Item *)one->right + column * across;
    double totals[4] = {0};
    while (inner - k >= WIDTH) {
        Vector even[4] = {{0}}, odd[4] = {{0}};
        Integer stop = least(inner, k + 128 * WIDTH);
        for (; k + 2 * WIDTH <= stop; k += 2 * WIDTH)
            UNROLLED for (int j = 0; j < count; j++) {
                const Vector *items = (const Vector *)(right + j * across + k);
                even[j] += ((const Vector *)(left + k))[0] * items[0];
                odd[j] += ((const Vector *)(left + k))[1] * items[1];
            }
        if (k + WIDTH <= stop) {
            UNROLLED for (int j = 0; j < count; j++)
                even[j] += *(const Vector *)(left + k) * *(const Vector *)(right + j * across + k);
            k += WIDTH;
        }
        UNROLLED for (int j = 0; j < count; j++) {
            Vector sum = even[j] + odd[j];
            totals[j] += NAMED(sum)((const Item *)&sum, WIDTH, 0);
        }
    }
    for (; k < inner; k++)
        UNROLLED for (int j = 0; j < count; j++) totals[j] += left[k] * right[j * across + k];
    UNROLLED for (int j = 0; j < count; j++) ((Item *)one->result)[column + j] = totals[j];
}

static int NAMED(dot_columns)(void *arguments, Integer part, Integer begin, Integer end) {
    for (; begin + 4 <= end; begin += 4) NAMED(dots)(4, arguments, begin);
    for (; begin < end; begin++) NAMED(dots)(1, arguments, begin);
    return 0;
}

/* Adds `count` rows, a constant, to `sums`. The last columns are summed in `*last` instead, as a
   vector that may overlap the one before it. */
INLINE void NAMED(add_rows)(int count, Item *restrict sums, Vector *last, const Item *factors,
                            const Item *rows, Integer down, Integer columns) {
    Item held[8];
    UNROLLED for (int i = 0; i < count; i++) held[i] = factors[i];
#define WEIGHTED(total, at)                                                                        \
    do {                                                                                           \
        Vector sum = held[0] * *(const Vector *)(rows + (at));                                     \
        UNROLLED for (int i = 1; i < count; i++)                                                   \
            sum += held[i] * *(const Vector *)(rows + i * down + (at));                            \
        total += sum;                                                                              \
    } while (0)
    for (Integer j = 0; j + WIDTH < columns; j += WIDTH) WEIGHTED(*(Vector *)(sums + j), j);
    WEIGHTED(*last, columns - WIDTH);
#undef WEIGHTED
}

static void NAMED(weighted_sum)(Item *restrict sums, const Item *factors, const Item *rows,
                                Integer count, Integer down, Integer columns) {
    if (columns < WIDTH) {
        double totals[WIDTH] = {0};
        for (Integer first = 0; first < count; first += 32)
            for (Integer j = 0; j < columns; j++) {
                Item sum = 0;
                for (Integer k = first; k < least(first + 32, count); k++)
                    sum += factors[k] * rows[k * down + j];
                totals[j] += sum;
            }
        for (Integer j = 0; j < columns; j++) sums[j] = totals[j];
        return;
    }
    memset(sums, 0, columns * sizeof(Item));
    Vector last = {0};
    Integer k = 0;
    for (; k + 8 <= count; k += 8)
        NAMED(add_rows)(8, sums, &last, factors + k, rows + k * down, down, columns);
    for (; k < count; k++)
        NAMED(add_rows)(1, sums, &last, factors + k, rows + k * down, down, columns);
    *(Vector *)(sums + columns - WIDTH) = last;
}

static int NAMED(sum_some_columns)(void *arguments, Integer part, Integer begin, Integer end) {
    const Single *one = arguments;
    NAMED(weighted_sum)((Item *)one->result + begin, (const Item *)one->left,
                        (const Item *)one->right + begin, one->inner, one->right_inner, end - begin);
    return 0;
}

/* Each part has a row of the result to itself. */
static int NAMED(sum_some_rows)(void *arguments, Integer part, Integer begin, Integer end) {
    const Single *one = arguments;
    NAMED(weighted_sum)((Item *)one->result + part * one->result_row,
                        (const Item *)one->left + begin,
                        (const Item *)one->right + begin * one->right_inner, end - begin,
                        one->right_inner, one->columns);
    return 0;
}

static int NAMED(multiply_vector)(const Single *one) {
    Integer inner = one->inner, columns = one->columns;
    Integer work = inner * (columns + WIDTH) * sizeof(Item);
    if (one->right_inner == 1 || (inner == 1 && one->right_column != 1))
        return !support->parallel(NAMED(dot_columns), (void *)one, columns, 4, work);
    if (inner < 2 * FEWEST_ROWS_TO_SHARE || columns >= 16 * inner || work < WORK_WORTH_SHARING)
        return !support->parallel(NAMED(sum_some_columns), (void *)one, columns, 256, work);
    Single shared = *one;
    shared.result_row = (columns + 31) / 32 * 32; /* threads share no cache line */
    Integer granule = inner / 32 > FEWEST_ROWS_TO_SHARE ? inner / 256 * 8 : FEWEST_ROWS_TO_SHARE;
    Integer most = (inner + granule - 1) / granule;
    Item *partials = support->acquire(most * shared.result_row, 0, sizeof(Item));
    TRY(!partials);
    shared.result = (char *)partials;
    int parts = support->parallel(NAMED(sum_some_rows), &shared, inner, granule, work);
    Item ones[MAXIMUM_PARTS];
    for (int part = 0; part < parts; part++) ones[part] = 1;
    NAMED(weighted_sum)((Item *)one->result, ones, partials, parts, shared.result_row, columns);
    support->release(partials);
    return !parts;
}

/* A column of some matrix is first made a row of adjacent items. */
static int NAMED(multiply_strided)(const Single *one) {
    Item small[256];
    Item *row = one->inner <= 256 ? small : support->acquire(one->inner, one->inner, sizeof(Item));
    TRY(!row);
    for (Integer k = 0; k < one->inner; k++) row[k] = ((const Item *)one->left)[k * one->left_inner];
    Single adjacent = *one;
    adjacent.left = (const char *)row, adjacent.left_inner = 1;
    int failed = NAMED(multiply_vector)(&adjacent);
    if (row != small) support->release(row);
    return failed;
}
