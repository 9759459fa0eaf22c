/* Convolution and its two gradients, for reals of ITEM_BYTES. Each item of a result is summed in
   the same order however the work is divided among threads. */
#include <stddef.h>
#include <string.h>
#ifdef __AVX512F__
#include <immintrin.h>
#endif

#include "common.h"

#if ITEM_BYTES == 4
typedef float Item;
#else
typedef double Item;
#endif
typedef Item Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Item))));
#define WIDTH (VECTOR_BYTES / ITEM_BYTES)

/* Every other lane of two vectors that stand side by side, starting from lane `k`. */
#define LANES_2(k) k, k + 2
#define LANES_4(k) LANES_2(k), LANES_2(k + 4)
#define LANES_8(k) LANES_4(k), LANES_4(k + 8)
#define LANES_16(k) LANES_8(k), LANES_8(k + 16)
#if WIDTH == 16
#define LANES LANES_16
#elif WIDTH == 8
#define LANES LANES_8
#elif WIDTH == 4
#define LANES LANES_4
#else
#define LANES LANES_2
#endif
#define ALTERNATE(first, second, k) SHUFFLED(first, second, LANES(k))

/* One spatial axis: the items of an image, of a window and of the features, and how they meet. */
typedef struct {
    Integer length, window, positions, stride, dilation, padding;
} WindowAxis;

enum { IMAGES, FILTERS, FEATURES };

/* The `wanted` array is computed from the other two. Channels and outputs are those of a group. */
typedef struct {
    Integer wanted, batch, groups, channels, outputs;
    WindowAxis rows, columns;
    Item *images, *filters, *features;
} Convolution;

static const Support *support;

static void *acquire_list(Integer count, int item_bytes) {
    return support->acquire(count, count, item_bytes);
}

/* A part for each thread, and more for a long job, since Ctrl-C is seen only between parts. */
static Integer parts_worth(double work) {
    double parts = support->threads * (1 + (Integer)(work < 0x1p40 ? work * 0x1p-30 : 1024));
    return work < 0x1p17 ? 1 : parts < MAXIMUM_PARTS ? parts : MAXIMUM_PARTS;
}

static int run_parts(Task *task, void *job, Integer parts, double work) {
    return !support->parallel_parts(task, job, parts, work < 0x1p60 ? work : 0x1p60);
}

#include "convolution_bands.h"
#include "convolution_tiles.h"
#include "convolution_pairs.h"
#include "convolution_sums.h"
#include "convolution_filters.h"

static int find_features(const Convolution *one) {
    Integer window = one->rows.window * one->columns.window;
    Integer area = one->rows.positions * one->columns.positions;
    Correlation job = {
        .source = one->images, .weights = one->filters, .result = one->features,
        .groups = one->groups, .inputs = one->channels, .outputs = one->outputs, .window = window,
        .result_steps = {1, one->columns.positions, one->groups * one->outputs * area, area},
        .weight_steps = {one->channels * window, window, one->columns.window, 1},
    };
    return correlate(&job, forward_axis(one->rows), forward_axis(one->columns), one->batch);
}

/* The pixels `phase`, `phase + stride`... of an axis are a correlation of the features, without a
   stride, with every `skip`th tap of the window from `last` backwards. There may be no such tap. */
typedef struct {
    Axis axis;
    Integer last, skip;
} Phase;

static Phase phase_of(WindowAxis along, Integer phase) {
    Integer divisor = common_divisor(along.stride, along.dilation), skip = along.stride / divisor;
    Integer last = along.window - 1, reach = phase + along.padding;
    while (last >= 0 && (reach - last * along.dilation) % along.stride) last--;
    Axis axis = {
        .length = along.positions, .results = steps_in(along.length - phase, along.stride),
        .taps = (last + skip) / skip, .first = (reach - last * along.dilation) / along.stride,
        .stride = 1, .spacing = along.dilation / divisor,
    };
    return (Phase){axis, last, skip};
}

static int has_unread_phases(WindowAxis axis) {
    return axis.window < axis.stride || common_divisor(axis.stride, axis.dilation) > 1;
}

static int find_images(const Convolution *one) {
    WindowAxis down = one->rows, across = one->columns;
    Integer window = down.window * across.window, area = down.length * across.length;
    Integer image = one->groups * one->channels * area;
    if (has_unread_phases(down) || has_unread_phases(across))
        memset(one->images, 0, one->batch * image * sizeof(Item));
    for (Integer row = 0; row < least(down.stride, down.length); row++)
        for (Integer column = 0; column < least(across.stride, across.length); column++) {
            Phase rows = phase_of(down, row), columns = phase_of(across, column);
            if (!rows.axis.taps || !columns.axis.taps) continue;
            Correlation job = {
                .source = one->features, .result = one->images + row * across.length + column,
                .weights = one->filters + rows.last * across.window + columns.last,
                .groups = one->groups, .inputs = one->outputs, .outputs = one->channels,
                .window = window, .reversed = 1,
                .result_steps = {across.stride, down.stride * across.length, image, area},
                .weight_steps = {window, one->channels * window, -rows.skip * across.window,
                                 -columns.skip},
            };
            TRY(correlate(&job, rows.axis, columns.axis, one->batch));
        }
    return 0;
}

static int is_pointwise(WindowAxis axis) {
    return axis.window == 1 && axis.stride == 1 && !axis.padding && axis.positions == axis.length;
}

/* `arrays` are the images, the filters and the features, and `sizes` the rest of a Convolution. */
EXPORT int convolve(void **arrays, const Integer *sizes) {
    Convolution one;
    memcpy(&one, sizes, offsetof(Convolution, images));
    one.images = arrays[IMAGES], one.filters = arrays[FILTERS], one.features = arrays[FEATURES];
    /* Rows that no window crosses are one long row. */
    if (is_pointwise(one.rows) && is_pointwise(one.columns)) {
        one.columns.positions = one.columns.length *= one.rows.length;
        one.rows.positions = one.rows.length = 1;
    }
    Integer channels = one.groups * one.channels, outputs = one.groups * one.outputs;
    Integer items[] = {
        [IMAGES] = one.batch * channels * one.rows.length * one.columns.length,
        [FILTERS] = outputs * one.channels * one.rows.window * one.columns.window,
        [FEATURES] = one.batch * outputs * one.rows.positions * one.columns.positions,
    };
    if (!items[IMAGES] || !items[FILTERS] || !items[FEATURES]) {
        memset(arrays[one.wanted], 0, items[one.wanted] * sizeof(Item));
        return 0;
    }
    if (one.wanted == FEATURES) return find_features(&one);
    return one.wanted == IMAGES ? find_images(&one) : find_filters(&one);
}

EXPORT void install(Support *table) { support = table; }
