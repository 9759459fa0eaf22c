/* Bands: the pieces of images that convolutions.c copies into the cache, and works on there.

   A band covers some rows and columns of the result, of one image or of several small ones. Each
   channel's part of it is copied, with its padding, into a plane whose rows are `pitch` apart. The
   items that one tap of the window meets then lie in one flat run, at a fixed distance from the
   start of the plane, so no matrix of patches is needed. The run has a few unused lanes between
   rows. With a stride, a channel is dealt out into a plane for each phase. */

/* The lanes of the result in a band, and the room in the second-level cache for its planes. */
enum { MOST_LANES = 1024, FEWEST_LANES = 4 * WIDTH, BAND_BYTES = 512 << 10 };
/* About this many items are cleared at a time, so that they are cached when they are filled. */
enum { CLEARED_ITEMS = 2048 };

/* One spatial axis. Tap `t` of result `i` reads item `i * stride + first + t * spacing`. */
typedef struct {
    Integer length, results, taps, stride, first, spacing;
    /* Tap `t` reads plane `t % phases`, `t / phases * shift` items along. A band has `step`
       results, and takes `extent` items of a plane. Its last `shared` zeros are not stored, since
       the next row starts with as many. */
    Integer phases, shift, step, extent, shared;
} Axis;

typedef struct {
    Axis rows, columns;
    Integer batch, images; /* in all, and in one band */
    Integer plane;         /* the distance between planes, in items */
    Integer count;
} Bands;

/* `count` items from `source` on, which go to the places from `target` on. */
typedef struct {
    Integer target, source, count;
} Run;

typedef struct {
    Integer image, images, vectors;
    Run rows, columns; /* of the result */
} Band;

static Integer common_divisor(Integer a, Integer b) { return b ? common_divisor(b, a % b) : a; }

/* The size of the fewest equal steps, of at most `limit`, that cover `total`. */
static Integer even_step(Integer total, Integer limit) {
    return steps_in(total, steps_in(total, most(limit, 1)));
}

static Axis forward_axis(WindowAxis axis) {
    return (Axis){.length = axis.length, .results = axis.positions, .taps = axis.window,
                  .stride = axis.stride, .first = -axis.padding, .spacing = axis.dilation};
}

/* The items of one phase that a band reads, without those in the padding. */
static Run run_of(const Axis *axis, Integer phase, Integer first_result) {
    Integer start = first_result * axis->stride + axis->first + phase * axis->spacing;
    Integer skipped = start < 0 ? steps_in(-start, axis->stride) : 0;
    Integer end = start < axis->length ? steps_in(axis->length - start, axis->stride) : 0;
    end = least(end, axis->extent);
    return (Run){skipped, start + skipped * axis->stride, most(end - skipped, 0)};
}

static Integer phases_of(const Axis *axis) {
    return least(axis->taps, axis->stride / common_divisor(axis->stride, axis->spacing));
}

static void lay_out_axis(Axis *axis, Integer step) {
    axis->step = step;
    axis->shift = axis->spacing / common_divisor(axis->stride, axis->spacing);
    /* Taps that are further apart than a band is long have no item in common. */
    axis->phases = axis->shift > step ? axis->taps : phases_of(axis);
    Integer halo = (axis->taps - 1) / axis->phases * axis->shift;
    axis->extent = step + halo;
    axis->shared = step < axis->results ? 0 : halo;
    for (Integer phase = 0; phase < axis->phases && axis->shared; phase++) {
        Run run = run_of(axis, phase, 0);
        Integer after = axis->extent - run.target - run.count;
        if (run.count) axis->shared = least(axis->shared, least(run.target, after));
    }
    axis->extent -= axis->shared;
}

/* Cuts the result into bands, small enough that the planes of `channels` channels fit the cache. */
static Bands bands_of(Axis rows, Axis columns, Integer batch, Integer channels) {
    Integer planes = channels * phases_of(&rows) * phases_of(&columns);
    Integer lanes = most(least(BAND_BYTES / sizeof(Item) / planes, MOST_LANES), FEWEST_LANES);
    Integer width = round_up(even_step(columns.results, lanes), WIDTH);
    lay_out_axis(&columns, least(width, columns.results));
    lay_out_axis(&rows, even_step(rows.results, lanes / columns.extent));
    Integer area = rows.extent * columns.extent;
    Bands bands = {rows, columns, batch, even_step(batch, lanes / area)};
    Integer items = bands.images * area + rows.shared * columns.extent + columns.shared;
    /* Planes an even number of vectors apart would use only some sets of the cache. */
    bands.plane = ((steps_in(items, WIDTH) + 1) | 1) * WIDTH;
    bands.count = steps_in(batch, bands.images) * steps_in(rows.results, rows.step) *
                  steps_in(columns.results, columns.step);
    return bands;
}

static Run results_in(const Axis *axis, Integer *number) {
    Integer count = steps_in(axis->results, axis->step), first = *number % count * axis->step;
    *number /= count;
    return (Run){0, first, least(axis->step, axis->results - first)};
}

static Band band_at(const Bands *bands, Integer number) {
    Band band;
    band.columns = results_in(&bands->columns, &number);
    band.rows = results_in(&bands->rows, &number);
    band.image = number * bands->images;
    band.images = least(bands->images, bands->batch - band.image);
    Integer last_row = (band.images - 1) * bands->rows.extent + band.rows.count - 1;
    band.vectors = steps_in(last_row * bands->columns.extent + band.columns.count, WIDTH);
    return band;
}

static Integer planes_per_channel(const Bands *bands) {
    return bands->rows.phases * bands->columns.phases;
}

/* Where a tap's run starts among the planes of a band. */
static Integer place_of(const Bands *bands, Integer channel, Integer row, Integer column) {
    const Axis *rows = &bands->rows, *columns = &bands->columns;
    Integer plane = (channel * rows->phases + row % rows->phases) * columns->phases;
    return (plane + column % columns->phases) * bands->plane +
           row / rows->phases * rows->shift * columns->extent +
           column / columns->phases * columns->shift;
}

/* Lists those places for every tap of some channels, followed by `spare` zeros. */
static Integer *list_places(const Bands *bands, Integer channels, Integer spare) {
    Integer count = channels * bands->rows.taps * bands->columns.taps;
    Integer *places = acquire_list(count + spare, sizeof(Integer)), *next = places;
    if (!places) return NULL;
    for (Integer channel = 0; channel < channels; channel++)
        for (Integer row = 0; row < bands->rows.taps; row++)
            for (Integer column = 0; column < bands->columns.taps; column++)
                *next++ = place_of(bands, channel, row, column);
    memset(next, 0, spare * sizeof(Integer));
    return places;
}

/* The distances between the items, rows, images and channels of an array. */
typedef struct {
    Integer item, row, image, channel;
} Steps;

/* Part of an array, and the distances in the two places that it is copied between. */
typedef struct {
    Steps to, from;
    Integer channels, images, rows, columns;
} Block;

#ifdef __AVX512F__
#define FIRST(count) (__mmask16)((1u << (count) * (ITEM_BYTES / 4)) - 1)
#define load_first(from, count) (Vector)_mm512_maskz_loadu_ps(FIRST(count), from)
#define store_first(to, vector, count) _mm512_mask_storeu_ps(to, FIRST(count), (__m512)(vector))
#endif

INLINE void copy_adjacent(Item *restrict to, const Item *restrict from, Integer count) {
    Integer i = 0;
    for (; i + WIDTH <= count; i += WIDTH) *(Vector *)(to + i) = *(const Vector *)(from + i);
#ifdef __AVX512F__
    if (i < count) store_first(to + i, load_first(from + i, count - i), count - i);
#else
    if (i) *(Vector *)(to + count - WIDTH) = *(const Vector *)(from + count - WIDTH);
    else UNROLLED for (; i < WIDTH; i++) if (i < count) to[i] = from[i];
#endif
}

INLINE void copy_alternate(Item *restrict to, const Item *restrict from, Integer count) {
    Integer i = 0;
    /* The item after the last that is wanted may lie outside the array. */
    for (const Vector *pair = (const Vector *)from; i + WIDTH < count; i += WIDTH, pair += 2)
        *(Vector *)(to + i) = ALTERNATE(pair[0], pair[1], 0);
#ifdef __AVX512F__
    Integer read = 2 * (count - i) - 1;
    Vector first = load_first(from + 2 * i, least(read, WIDTH));
    Vector second = load_first(from + 2 * i + WIDTH, most(read - WIDTH, 0));
    store_first(to + i, ALTERNATE(first, second, 0), count - i);
#else
    for (; i < count; i++) to[i] = from[2 * i];
#endif
}

static NOINLINE void copy_block(Item *target, const Item *source, const Block *block) {
    Integer rows = block->rows, count = block->columns, out = block->to.item, in = block->from.item;
    Integer to_row = block->to.row, from_row = block->from.row;
#define EACH_ROW(...)                                                                              \
    for (Integer channel = 0; channel < block->channels; channel++)                                \
        for (Integer image = 0; image < block->images; image++) {                                  \
            Item *to = target + channel * block->to.channel + image * block->to.image;             \
            const Item *from = source + channel * block->from.channel + image * block->from.image; \
            for (Integer row = 0; row < rows; row++, to += to_row, from += from_row) __VA_ARGS__;  \
        }
    if (!count) return;
    if (out == 1 && in == 1) EACH_ROW(copy_adjacent(to, from, count))
    else if (out == 1 && in == 2) EACH_ROW(copy_alternate(to, from, count))
    else EACH_ROW(for (Integer i = 0; i < count; i++) to[i * out] = from[i * in])
#undef EACH_ROW
}

/* The distances within a band, whose channels are `channel` apart. */
static inline Steps steps_in_band(const Bands *bands, Integer channel) {
    return (Steps){1, bands->columns.extent, bands->rows.extent * bands->columns.extent, channel};
}

/* Copies what a band reads of some channels, and zeros around it. `source` is the first of them in
   the first image. If the planes last held the same band, they have the zeros already. */
static void pack_sources(Item *planes, const Bands *bands, const Band *band, const Item *source,
                         Integer channels, Integer all_channels, int has_zeros) {
    const Axis *down = &bands->rows, *across = &bands->columns;
    Integer area = down->length * across->length, each = planes_per_channel(bands) * bands->plane;
    Block block = {steps_in_band(bands, each),
                   {across->stride, down->stride * across->length, all_channels * area, area},
                   .images = band->images};
    source += band->image * block.from.image;
    for (Integer first = 0; first < channels; first += block.channels) {
        Item *plane = planes + first * each;
        block.channels = least(has_zeros ? channels : steps_in(CLEARED_ITEMS, each),
                               channels - first);
        if (!has_zeros) memset(plane, 0, block.channels * each * sizeof(Item));
        for (Integer row = 0; row < down->phases; row++)
            for (Integer column = 0; column < across->phases; column++, plane += bands->plane) {
                Run rows = run_of(down, row, band->rows.source);
                Run columns = run_of(across, column, band->columns.source);
                block.rows = rows.count, block.columns = columns.count;
                copy_block(plane + rows.target * block.to.row + columns.target,
                           source + first * area + rows.source * across->length + columns.source,
                           &block);
            }
    }
}
