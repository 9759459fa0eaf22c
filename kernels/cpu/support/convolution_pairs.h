/* Windows of 3 by 3 adjacent items, with two rows of the result computed together.

   This is Winograd's F(2, 3) down the columns, which takes four products where the plain sums take
   six. With `d` for four rows of the source and `g` for the rows of a filter:

       m0 = (d0 - d2) g0               m1 = (d1 + d2) (g0 + g1 + g2)
       m3 = (d1 - d3) g2               m2 = (d2 - d1) (g0 - g1 + g2)
       upper = m0 + (m1 + m2) / 2      lower = (m1 - m2) / 2 - m3

   Each result still depends only on its own window, and small whole numbers stay exact, neither of
   which holds for the larger forms. An infinity would become NaN, so a result that is not finite
   has the caller start again with the plain sums. */

/* The channels whose filters are combined at a time, which then stay in the first-level cache. */
enum { COMBINED_CHANNELS = 32 };

/* One row of a window's weights, and a lane that is not used. */
typedef Item Row __attribute__((vector_size(4 * sizeof(Item)), aligned(sizeof(Item))));
/* The rows of two channels by two filters, which is the unit that they are combined in. */
typedef struct {
    Row rows[2][2];
} Square;
typedef Square Combined[4][COMBINED_CHANNELS / 2][TALL / 2];

/* Combines the windows of a square, two of which follow each other at `first` and two at `second`.
   Those are the channels of a filter or, if `reversed`, the filters of a channel. */
INLINE void combine_square(Square *square, const Item *first, const Item *second, int reversed) {
    enum { PRODUCT = sizeof(Combined) / 4 / sizeof(Square) };
#if defined __AVX512F__ && ITEM_BYTES == 4
    __m512i lanes = reversed
        ? _mm512_setr_epi32(2, 1, 0, 0, 11, 10, 9, 9, 18, 17, 16, 16, 27, 26, 25, 25)
        : _mm512_setr_epi32(0, 1, 2, 2, 16, 17, 18, 18, 9, 10, 11, 11, 25, 26, 27, 27);
#define ROWS(start, lane)                                                                          \
    _mm512_permutex2var_ps(_mm512_loadu_ps(first + start),                                         \
                           _mm512_add_epi32(lanes, _mm512_set1_epi32(lane)),                       \
                           _mm512_loadu_ps(second + start))
    __m512 early = ROWS(0, 0), middle = ROWS(0, 3), late = ROWS(2, 4), ends = early + late;
#undef ROWS
    _mm512_store_ps(square, reversed ? late : early);
    _mm512_store_ps(square + PRODUCT, ends + middle);
    _mm512_store_ps(square + 2 * PRODUCT, ends - middle);
    _mm512_store_ps(square + 3 * PRODUCT, reversed ? early : late);
#else
#define ROW(start, ...) SHUFFLED(*(const Row *)(g + start), (Row){0}, __VA_ARGS__)
    UNROLLED for (int channel = 0; channel < 2; channel++)
        UNROLLED for (int i = 0; i < 2; i++) {
            int outer = reversed ? channel : i, inner = reversed ? i : channel;
            const Item *g = (outer ? second : first) + 9 * inner;
            Row top = reversed ? ROW(5, 3, 2, 1, 0) : ROW(0, 0, 1, 2, 3);
            Row middle = reversed ? ROW(2, 3, 2, 1, 0) : ROW(3, 0, 1, 2, 3);
            Row bottom = reversed ? ROW(0, 2, 1, 0, 3) : ROW(5, 1, 2, 3, 0), ends = top + bottom;
            square->rows[channel][i] = top;
            square[PRODUCT].rows[channel][i] = ends + middle;
            square[2 * PRODUCT].rows[channel][i] = ends - middle;
            square[3 * PRODUCT].rows[channel][i] = bottom;
        }
#undef ROW
#endif
}

/* The distance between channels, which have a vector more than the band for the shifted taps. */
static inline Integer combined_pitch(Integer vectors) { return ((vectors + 1) | 1) * WIDTH; }

/* Writes the four combinations of rows of some channels, each of which `pack_sources` has made two
   planes of. Each combination holds `all_channels`. */
static void combine_sources(Item *restrict combined, const Item *restrict planes,
                            const Bands *bands, Integer channels, Integer all_channels,
                            Integer vectors) {
    Integer plane = bands->plane, below = bands->columns.extent;
    Integer pitch = combined_pitch(vectors), apart = all_channels * pitch;
    for (; channels--; planes += 2 * plane, combined += pitch)
        for (Integer k = 0; k <= vectors * WIDTH; k += WIDTH) {
#define AT(items, offset) *(Vector *)(items + k + offset)
            Vector d1 = AT(planes, plane), d2 = AT(planes, below);
            AT(combined, 0) = AT(planes, 0) - d2;
            AT(combined, apart) = d1 + d2;
            AT(combined, 2 * apart) = d2 - d1;
            AT(combined, 3 * apart) = d1 - AT(planes, plane + below);
        }
}

/* Turns the first two of a filter's four planes into its upper and lower rows. Returns whether all
   of them are finite. */
static int separate_rows(Item *products, Integer plane, Integer vectors) {
    Vector zeros = {0};
    for (Integer k = 0; k < vectors * WIDTH; k += WIDTH) {
        Vector m1 = AT(products, plane), m2 = AT(products, 2 * plane);
        Vector upper = AT(products, 0) + (m1 + m2) * (Item)0.5;
        Vector lower = (m1 - m2) * (Item)0.5 - AT(products, 3 * plane);
        AT(products, 0) = upper, AT(products, plane) = lower;
        zeros += (upper + lower) * 0;
    }
#undef AT
    sum_each(&zeros, 1);
    return zeros[0] == 0;
}

/* The vector that starts `column` lanes into `items`. */
INLINE Vector shifted(const Item *items, int column) {
#if defined __AVX512F__ && ITEM_BYTES == 4
    /* Every such load would straddle two cache lines, which costs more than a shuffle. */
    const __m512i *pair = (const __m512i *)items;
    if (column == 1) return (Vector)_mm512_alignr_epi32(pair[1], pair[0], 1);
    if (column == 2) return (Vector)_mm512_alignr_epi32(pair[1], pair[0], 2);
#endif
    return *(const Vector *)(items + column);
}

/* Memory to fetch into the cache during a loop. The address moves by `hop` in one iteration, and
   has moved by `step` after two, so it follows two runs at once. */
typedef struct {
    const Item *next;
    Integer hop, step;
} Fetch;

INLINE void fetch(Fetch *runs) {
    __builtin_prefetch(runs->next, 0, 2);
    runs->next += runs->hop, runs->hop = runs->step - runs->hop;
}

/* One of the four products, for some channels and a tile of filters. */
typedef struct {
    const Item *weights, *source;
    Item *results;
    Integer channels, pitch, plane;
    int adds;
    Fetch next_weights, destination;
} PairProduct;

INLINE void pair_tile(int vectors, const PairProduct *product, Integer first) {
    Vector totals[TALL][3];
    const Item *weights = product->weights, *source = product->source + first * WIDTH;
    Integer pitch = product->pitch, plane = product->plane, step = 8;
    Item *results = product->results + first * WIDTH;
    Fetch runs = first ? product->destination : product->next_weights;
    runs.next += 2 * first * WIDTH;
    UNROLLED for (int i = 0; i < TALL; i++)
        UNROLLED for (int j = 0; j < vectors; j++)
            totals[i][j] = product->adds ? ((Vector *)(results + 4 * i * plane))[j] : (Vector){0};
    for (Integer left = product->channels; left; left--, source += pitch) {
        fetch(&runs);
        UNROLLED for (int column = 0; column < 3; column++)
            UNROLLED for (int i = 0; i < TALL; i++)
                UNROLLED for (int j = 0; j < vectors; j++)
                    totals[i][j] += weights[i / 2 * 16 + i % 2 * 4 + column] *
                                    shifted(source + j * WIDTH, column);
        /* To the second channel of these squares, and then to the first of the next. */
        weights += step, step = 8 * TALL - step;
    }
    UNROLLED for (int i = 0; i < TALL; i++)
        UNROLLED for (int j = 0; j < vectors; j++)
            ((Vector *)(results + 4 * i * plane))[j] = totals[i][j];
}

static NOINLINE void pair_product(const PairProduct *product, Integer vectors) {
    for (Integer done = 0, left; (left = vectors - done) > 0;) {
        if (left >= 3 && left != 4) pair_tile(3, product, done), done += 3;
        else if (left > 1) pair_tile(2, product, done), done += 2;
        else pair_tile(1, product, done), done += 1;
    }
}

/* An even number of filters, up to a tile, with an even number of channels. Each window is nine
   adjacent weights, which are `reversed` if the windows of a channel follow each other. */
typedef struct {
    const Item *weights;
    Integer count, channels, filter_step, channel_step;
    int reversed;
} PairFilters;

INLINE void combine_filters(Combined combined, const PairFilters *filters, Integer first,
                            Integer channels, int reversed) {
    Integer across = filters->filter_step, along = filters->channel_step;
    const Item *starts[TALL / 2];
    UNROLLED for (int i = 0; i < TALL; i += 2)
        starts[i / 2] = filters->weights + least(i, filters->count - 2) * across + first * along;
    for (Integer channel = 0; channel < channels; channel += 2)
        UNROLLED for (int i = 0; i < TALL / 2; i++) {
            const Item *window = starts[i] + channel * along;
            const Item *other = window + (reversed ? along : across);
            combine_square(&combined[0][channel / 2][i], window, other, reversed);
        }
}

/* Computes the four products of each filter over a band. The results will go to `destination`,
   whose channels are `area` apart. */
static void pair_products(const PairFilters *filters, const Item *sources, Item *products,
                          Integer plane, Integer vectors, const Item *destination, Integer area) {
    _Alignas(64) Combined combined;
    Integer across = filters->filter_step, along = filters->channel_step, all = filters->channels;
    Integer pitch = combined_pitch(vectors);
    for (Integer first = 0; first < all; first += COMBINED_CHANNELS) {
        Integer count = least(COMBINED_CHANNELS, all - first), next = first + count;
        if (filters->reversed) combine_filters(combined, filters, first, count, 1);
        else combine_filters(combined, filters, first, count, 0);
        const Item *upcoming = filters->weights + (next < all ? next * along : TALL * across);
        for (int k = 0; k < 4; k++) {
            /* Each product fetches for a quarter of the filters. */
            Integer filter = k * TALL / 4;
            PairProduct product = {
                (Item *)combined[k], sources + (k * all + first) * pitch, products + k * plane,
                count, pitch, plane, first > 0,
                {upcoming + filter * across, filters->reversed ? along : across, 2 * along},
                {destination + filter * area, area, 12 * WIDTH / (COMBINED_CHANNELS / 2)},
            };
            pair_product(&product, vectors);
        }
    }
}
