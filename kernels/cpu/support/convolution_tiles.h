/* The register tiles of convolutions.c. Vectors run along the lanes of a band, and weights are
   read one by one. */

/* The output channels in a tile of each height, and the rows in a tile of dot products. */
#if VECTOR_REGISTERS == 32
enum { TALL = 8, MEDIUM = 6, DOT_ROWS = 4 };
#else
enum { TALL = 4, MEDIUM = 3, DOT_ROWS = 2 };
#endif
/* The most vectors that a tile reads or writes after the end of a band. */
enum { OVERRUN = 3 };

/* A sum of `terms` products, each of the next weight and the run of items at the next of `places`.
   Those repeat after `listed` terms, `advance` further on. */
typedef struct {
    const Integer *places;
    Integer terms, listed, advance;
} Sum;

/* Sets a few vectors of `rows` rows of `results`, each from a filter. The sizes are constants. */
INLINE void weighted_tile(int rows, int vectors, const Sum *sum, const Item *const *filters,
                          const Item *source, Item *results, Integer pitch) {
    Vector totals[TALL][8];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) totals[i][j] = (Vector){0};
    for (Integer done = 0; done < sum->terms; source += sum->advance) {
        const Integer *places = sum->places - done;
        for (Integer end = least(sum->terms, done + sum->listed); done < end; done++) {
            const Vector *items = (const Vector *)(source + places[done]);
            UNROLLED for (int i = 0; i < rows; i++)
                UNROLLED for (int j = 0; j < vectors; j++)
                    totals[i][j] += filters[i][done] * items[j];
        }
    }
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++)
            ((Vector *)(results + i * pitch))[j] = totals[i][j];
}

/* Sets `vectors` of each of `rows` rows of `results`, where `rows` is TALL, MEDIUM or 1. */
static NOINLINE void weighted_sums(int rows, Integer vectors, const Sum *sum,
                                   const Item *const *filters, const Item *source, Item *results,
                                   Integer pitch) {
#define TILE(rows, width)                                                                          \
    weighted_tile(rows, width, sum, filters, source + done * WIDTH, results + done * WIDTH,        \
                  pitch), done += width
    for (Integer done = 0, left; (left = vectors - done) > 0;) {
        if (rows == TALL && left >= 3 && left != 4) TILE(TALL, 3);
        else if (rows == TALL && left > 1) TILE(TALL, 2);
        else if (rows == TALL) TILE(TALL, 1);
        else if (rows == MEDIUM && left > 2) TILE(MEDIUM, 4);
        else if (rows == MEDIUM) TILE(MEDIUM, 2);
        else if (left > 4) TILE(1, 8);
        else TILE(1, 4);
    }
#undef TILE
}

/* Sums the lanes of each of `count` vectors, which leaves the sums side by side at their start. */
INLINE void sum_each(Vector *vectors, int count) {
    UNROLLED for (int lanes = WIDTH; lanes > 1; lanes /= 2, count = (count + 1) / 2)
        UNROLLED for (int i = 0; i < count; i += 2) {
            Vector first = vectors[i], second = vectors[i + 1 < count ? i + 1 : i];
            vectors[i / 2] = ALTERNATE(first, second, 0) + ALTERNATE(first, second, 1);
        }
}

/* The dot products of some planes of features with the runs of some taps. */
typedef struct {
    const Item *features, *sources;
    const Integer *places; /* of each tap's run, with spare entries after the last */
    Item *results;
    Integer plane, vectors, pitch, rows, columns;
} Dots;

/* Adds to the results from `column` on. Rows and columns past the last are dropped. */
INLINE void dot_tile(int rows, int columns, const Dots *dots, Integer column) {
    enum { MOST_DOTS = 6 * DOT_ROWS };
    Vector totals[MOST_DOTS];
    const Vector *features[DOT_ROWS], *items[9];
    UNROLLED for (int i = 0; i < rows; i++) {
        features[i] = (const Vector *)(dots->features + least(i, dots->rows - 1) * dots->plane);
        UNROLLED for (int j = 0; j < columns; j++) totals[i * columns + j] = (Vector){0};
    }
    UNROLLED for (int j = 0; j < columns; j++)
        items[j] = (const Vector *)(dots->sources + dots->places[column + j]);
    for (Integer k = 0, count = dots->vectors; k < count; k++)
        UNROLLED for (int j = 0; j < columns; j++)
            UNROLLED for (int i = 0; i < rows; i++)
                totals[i * columns + j] += features[i][k] * items[j][k];
    sum_each(totals, rows * columns);
    Vector sums[(MOST_DOTS + WIDTH - 1) / WIDTH];
    UNROLLED for (int k = 0; k * WIDTH < rows * columns; k++) sums[k] = totals[k];
    Item *restrict results = dots->results + column;
    Integer height = dots->rows, width = dots->columns - column, pitch = dots->pitch;
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < columns; j++)
            if (i < height && j < width) results[i * pitch + j] += ((Item *)sums)[i * columns + j];
}

enum { SPARE_PLACES = 8 };

static NOINLINE void add_dots(const Dots *dots) {
    for (Integer done = 0, left; (left = dots->columns - done) > 0;) {
        if (dots->rows == 1 && left > 3) dot_tile(1, 9, dots, done), done += 9;
        else if (dots->rows == 1) dot_tile(1, 3, dots, done), done += 3;
        else if (left > 3) dot_tile(DOT_ROWS, 6, dots, done), done += 6;
        else dot_tile(DOT_ROWS, 3, dots, done), done += 3;
    }
}
