/* The gradient of the filters: the dot product of each channel of the features with each tap's run.

   A unit of work is a block, which is some filters and channels of one group, over a slice, which
   is some of the bands. Each slice after the first adds to a copy of the result of its own. */

/* Bands are sliced only until there are FILTER_UNITS units, which keeps the copies few. */
enum { FILTER_UNITS = 16, BLOCK_FILTERS = 64, BLOCK_CHANNELS = 64 };

typedef struct {
    const Convolution *one;
    Bands bands;
    Integer *places;
    Item *copies;
    Integer outputs, channels; /* of one block */
    Integer blocks, slices, size, parts;
} FilterJob;

static void add_block(const FilterJob *job, Integer block, Integer slice, Item *planes) {
    const Convolution *one = job->one;
    const Bands *bands = &job->bands;
    Integer across = steps_in(one->channels, job->channels);
    Integer down = steps_in(one->outputs, job->outputs);
    Integer channel = block % across * job->channels, output = block / across % down * job->outputs;
    Integer channels = least(job->channels, one->channels - channel), group = block / across / down;
    Integer outputs = least(job->outputs, one->outputs - output);
    output += group * one->outputs;

    Integer window = one->rows.window * one->columns.window, pitch = one->channels * window;
    Item *results = slice ? job->copies + (slice - 1) * job->size : one->filters;
    results += output * pitch + channel * window;
    for (Integer i = 0; i < outputs; i++)
        memset(results + i * pitch, 0, channels * window * sizeof(Item));

    Integer width = one->columns.positions, area = one->rows.positions * width;
    Steps steps = {1, width, one->groups * one->outputs * area, area};
    const Item *images =
        one->images + (group * one->channels + channel) * one->rows.length * one->columns.length;
    Item *sources = planes + DOT_ROWS * bands->plane;
    Integer end = bands->count * (slice + 1) / job->slices;
    for (Integer number = bands->count * slice / job->slices; number < end; number++) {
        Band band = band_at(bands, number);
        pack_sources(sources, bands, &band, images, channels, one->groups * one->channels, 0);
        const Item *features = one->features + band.image * steps.image + output * area +
                               band.rows.source * width + band.columns.source;
        Block part = {steps_in_band(bands, bands->plane), steps, 0,
                      band.images, band.rows.count, band.columns.count};
        /* The unused lanes of the features are zeros, so they add nothing. */
        memset(planes, 0, least(DOT_ROWS, outputs) * bands->plane * sizeof(Item));
        for (Integer i = 0; i < outputs; i += DOT_ROWS) {
            part.channels = least(DOT_ROWS, outputs - i);
            copy_block(planes, features + i * area, &part);
            add_dots(&(Dots){planes, sources, job->places, results + i * pitch, bands->plane,
                             band.vectors, pitch, part.channels, channels * window});
        }
    }
}

static int add_blocks(void *arguments, Integer part, Integer begin, Integer end) {
    const FilterJob *job = arguments;
    Integer count = DOT_ROWS + job->channels * planes_per_channel(&job->bands);
    Item *planes = acquire_list(count * job->bands.plane, sizeof(Item));
    TRY(!planes);
    Integer all = job->slices * job->blocks;
    for (Integer next = all * begin / job->parts; next < all * end / job->parts; next++)
        add_block(job, next % job->blocks, next / job->blocks, planes);
    support->release(planes);
    return 0;
}

static int find_filters(const Convolution *one) {
    FilterJob job = {one};
    job.outputs = round_up(even_step(one->outputs, BLOCK_FILTERS), DOT_ROWS);
    job.channels = even_step(one->channels, BLOCK_CHANNELS);
    job.bands =
        bands_of(forward_axis(one->rows), forward_axis(one->columns), one->batch, job.channels);
    job.blocks =
        one->groups * steps_in(one->outputs, job.outputs) * steps_in(one->channels, job.channels);
    job.slices = least(steps_in(FILTER_UNITS, job.blocks), job.bands.count);
    job.size = one->groups * one->outputs * one->channels * one->rows.window * one->columns.window;
    job.places = list_places(&job.bands, job.channels, SPARE_PLACES);
    job.copies = acquire_list((job.slices - 1) * job.size, sizeof(Item));
    double work = (double)job.size * one->batch * one->rows.positions * one->columns.positions;
    job.parts = least(least(8 * parts_worth(work), MAXIMUM_PARTS), job.slices * job.blocks);
    int failed = !job.places || !job.copies || run_parts(add_blocks, &job, job.parts, work);
    for (Integer slice = 1; slice < job.slices && !failed; slice++) {
        const Item *copy = job.copies + (slice - 1) * job.size;
        Integer k = 0;
        for (; k + WIDTH <= job.size; k += WIDTH)
            *(Vector *)(one->filters + k) += *(const Vector *)(copy + k);
        for (; k < job.size; k++) one->filters[k] += copy[k];
    }
    support->release(job.places);
    support->release(job.copies);
    return failed;
}
