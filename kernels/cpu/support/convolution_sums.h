/* Weighted sums of windows, shared among threads: a convolution, or one phase of its gradient for
   the images. A unit of work is one tile of output channels, over one band of one group. */

/* The places that a `Sum` lists, unless one window has more. */
enum { LISTED_TAPS = 128 };
enum { UNITS_WORTH_PACKING = 2 };
/* With fewer channels, combining rows in pairs costs more than it saves. */
enum { FEWEST_PAIRED_CHANNELS = 16 };

/* The next unit of a part that nobody has taken, alone in its cache line. */
typedef struct {
    _Alignas(64) Integer unit;
} Cursor;

typedef struct {
    const Item *source, *weights;
    Item *result;
    Integer groups, inputs, outputs; /* the last two count the channels of one group */
    Integer window;                  /* the weights of one filter for one channel */
    int reversed;                    /* whether it runs from features to images */
    Steps result_steps;
    struct {
        Integer output, input, row, column;
    } weight_steps;

    Bands bands;
    Integer height, tiles, units, parts;
    Cursor *next;
    _Atomic int started;
    Sum sum;
    /* With `paired_rows`, which is the height of the result, the bands count pairs of rows. */
    Integer paired_rows;
    _Atomic int overflowed;
} Correlation;

/* A thread's room for the planes of a band, and for the results and the weights of a tile. */
typedef struct {
    Item *sources, *results, *weights;
} Scratch;

/* The output channels of a tile: where their weights start, and their first items in a band. */
typedef struct {
    const Item *weights;
    Item *result;
    Integer count;
} Outputs;

static void pack_band(const Correlation *job, const Band *band, Integer group,
                      const Scratch *scratch, int is_same_band) {
    const Bands *bands = &job->bands;
    Integer area = bands->rows.length * bands->columns.length, all = job->groups * job->inputs;
    const Item *source = job->source + group * job->inputs * area;
    if (!job->paired_rows) {
        pack_sources(scratch->sources, bands, band, source, job->inputs, all, is_same_band);
        return;
    }
    for (Integer first = 0; first < job->inputs; first += TALL) {
        Integer count = least(TALL, job->inputs - first);
        Item *planes = scratch->results;
        pack_sources(planes, bands, band, source + first * area, count, all, first > 0);
        if (!first) memset(planes + 2 * count * bands->plane, 0, sizeof(Vector));
        combine_sources(scratch->sources + first * combined_pitch(band->vectors), planes, bands,
                        count, job->inputs, band->vectors);
    }
}

/* Copies the weights of each output channel into a row, in the order of the sum. */
static void gather_weights(Item *restrict rows, const Correlation *job, const Outputs *outputs) {
    Integer height = job->bands.rows.taps, width = job->bands.columns.taps;
    Integer count = outputs->count, terms = job->sum.terms, step = job->weight_steps.output;
    for (Integer channel = 0; channel < job->inputs; channel++)
        for (Integer row = 0; row < height; row++)
            for (Integer column = 0; column < width; column++, rows++) {
                const Item *weight = outputs->weights + channel * job->weight_steps.input +
                                     row * job->weight_steps.row +
                                     column * job->weight_steps.column;
                for (Integer i = 0; i < count; i++) rows[i * terms] = weight[i * step];
            }
}

static void sum_plainly(const Correlation *job, const Band *band, const Outputs *outputs,
                        const Scratch *scratch) {
    const Item *filters[TALL], *weights = job->reversed ? scratch->weights : outputs->weights;
    if (job->reversed) gather_weights(scratch->weights, job, outputs);
    for (Integer i = 0; i < job->height; i++)
        filters[i] = weights + least(i, outputs->count - 1) * job->sum.terms;
    Integer pitch = job->bands.plane + OVERRUN * WIDTH;
    weighted_sums(job->height, band->vectors, &job->sum, filters, scratch->sources,
                  scratch->results, pitch);
    Block block = {job->result_steps, steps_in_band(&job->bands, pitch), outputs->count,
                   band->images, band->rows.count, band->columns.count};
    copy_block(outputs->result + band->rows.source * block.to.row, scratch->results, &block);
}

static void sum_in_pairs(Correlation *job, const Band *band, const Outputs *outputs,
                         const Scratch *scratch) {
    Integer plane = job->bands.plane, top = 2 * band->rows.source;
    PairFilters filters = {outputs->weights - 8 * job->reversed, outputs->count, job->inputs,
                           job->weight_steps.output, job->weight_steps.input, job->reversed};
    Steps steps = job->result_steps;
    pair_products(&filters, scratch->sources, scratch->results, plane, band->vectors,
                  outputs->result + top * steps.row, steps.channel);
    Block block = {steps, steps_in_band(&job->bands, 0), 1, band->images, 0, band->columns.count};
    block.to.row *= 2;
    for (Integer i = 0; i < outputs->count; i++) {
        Item *products = scratch->results + 4 * i * plane;
        if (!separate_rows(products, plane, band->vectors)) job->overflowed = 1;
        for (Integer lower = 0; lower < 2; lower++) {
            block.rows = least(band->rows.count, (job->paired_rows - top + 1 - lower) / 2);
            copy_block(outputs->result + i * steps.channel + (top + lower) * steps.row,
                       products + lower * plane, &block);
        }
    }
}

static Outputs outputs_of(const Correlation *job, const Band *band, Integer group, Integer tile) {
    Integer first = tile * job->height, earlier = group * job->outputs;
    const Steps *steps = &job->result_steps;
    return (Outputs){
        job->weights + earlier * job->inputs * job->window + first * job->weight_steps.output,
        job->result + band->image * steps->image + (earlier + first) * steps->channel +
            band->columns.source * steps->item,
        least(job->height, job->outputs - first),
    };
}

/* The packing (one group of one band) that is in a thread's scratch space, or -1 for none. */
typedef struct {
    Integer packing, band_number;
    Band band;
} Packed;

static void run_units(Correlation *job, Integer next, Integer end, const Scratch *scratch,
                      Packed *packed) {
    Integer packing = next / job->tiles, tile = next % job->tiles;
    for (; next < end; packing++, tile = 0) {
        Integer number = packing / job->groups, group = packing % job->groups;
        if (packing != packed->packing) {
            int is_same_band = number == packed->band_number;
            if (!is_same_band) packed->band = band_at(&job->bands, number);
            packed->packing = packing, packed->band_number = number;
            pack_band(job, &packed->band, group, scratch, is_same_band);
        }
        for (; tile < job->tiles && next < end; tile++, next++) {
            Outputs outputs = outputs_of(job, &packed->band, group, tile);
            if (job->paired_rows) sum_in_pairs(job, &packed->band, &outputs, scratch);
            else sum_plainly(job, &packed->band, &outputs, scratch);
        }
    }
}

static inline Integer first_unit(const Correlation *job, Integer part) {
    return job->units * part / job->parts;
}

static void take_units(Correlation *job, Integer part, const Scratch *scratch, Packed *packed) {
    Integer end = first_unit(job, part + 1), count = steps_in(job->units, 64 * job->parts);
    Integer *cursor = &job->next[part].unit;
    for (Integer next; (next = __atomic_fetch_add(cursor, count, __ATOMIC_RELAXED)) < end;)
        run_units(job, next, least(next + count, end), scratch, packed);
}

/* Parts are few, since each has to pack its bands. So once all have started, a thread that has
   finished its own helps with the others, unless packing would take longer than what is left. */
static int correlate_part(void *arguments, Integer part, Integer begin, Integer end) {
    Correlation *job = arguments;
    const Bands *bands = &job->bands;
    Integer spare = OVERRUN * WIDTH, planes = job->paired_rows ? 4 : planes_per_channel(bands);
    Integer sources = job->inputs * planes * bands->plane + spare;
    Integer results = job->height * (job->paired_rows ? 4 : 1) * (bands->plane + spare);
    Item *room = acquire_list(sources + results + job->height * job->sum.terms, sizeof(Item));
    TRY(!room);
    Scratch scratch = {room, room + sources, room + sources + results};
    memset(scratch.results - spare, 0, spare * sizeof(Item));
    Packed packed = {-1, -1};
    job->started++;
    take_units(job, part, &scratch, &packed);
    for (Integer other = 0; other < job->parts && job->started == job->parts; other++) {
        Integer next = __atomic_load_n(&job->next[other].unit, __ATOMIC_RELAXED);
        Integer worth = next / job->tiles == packed.packing ? 1 : UNITS_WORTH_PACKING;
        if (first_unit(job, other + 1) - next >= worth) take_units(job, other, &scratch, &packed);
    }
    support->release(room);
    return 0;
}

static int share_out(Correlation *job) {
    const Bands *bands = &job->bands;
    Integer packings = bands->count * job->groups;
    double items = (double)packings * band_at(bands, 0).vectors * WIDTH * job->outputs;
    double work = items * (job->inputs * bands->rows.taps * bands->columns.taps + 8);
    job->tiles = steps_in(job->outputs, job->height), job->units = packings * job->tiles;
    job->parts = least(parts_worth(work), job->units), job->started = 0;
    Cursor next[job->parts];
    job->next = next;
    for (Integer part = 0; part < job->parts; part++) next[part].unit = first_unit(job, part);
    return run_parts(correlate_part, job, job->parts, work);
}

/* The output channels of a tile: as many as the registers hold, unless fewer waste less. */
static Integer tile_height(Integer outputs, Integer vectors) {
    if (outputs <= 2) return 1;
    Integer tall = round_up(outputs, TALL), medium = round_up(outputs, MEDIUM);
    return 8 * medium < 7 * tall || (vectors == 4 && 7 * medium < 8 * tall) ? MEDIUM : TALL;
}

static int is_three_adjacent(Axis axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.spacing == 1;
}

/* Float64 is chosen for its accuracy, so it always gets the plain sums. */
static int suits_pairs(const Correlation *job, Axis rows, Axis columns) {
    return sizeof(Item) == 4 && job->window == 9 && is_three_adjacent(rows) &&
           is_three_adjacent(columns) && rows.results >= 4 && job->inputs % 2 == 0 &&
           job->outputs % 2 == 0 && least(job->inputs, job->outputs) >= FEWEST_PAIRED_CHANNELS;
}

static int correlate(Correlation *job, Axis rows, Axis columns, Integer batch) {
    if (suits_pairs(job, rows, columns)) {
        Axis pairs = rows;
        pairs.results = steps_in(rows.results, 2), pairs.taps = 4, pairs.stride = 2;
        job->bands = bands_of(pairs, columns, batch, 2 * job->inputs);
        job->paired_rows = rows.results, job->height = TALL;
        TRY(share_out(job));
        if (!job->overflowed) return 0;
        job->paired_rows = 0;
    }
    job->bands = bands_of(rows, columns, batch, job->inputs);
    job->height = tile_height(job->outputs, band_at(&job->bands, 0).vectors);
    Integer taps = rows.taps * columns.taps;
    Integer channels = least(steps_in(LISTED_TAPS, taps), job->inputs);
    Integer *places = list_places(&job->bands, channels, 0);
    job->sum = (Sum){places, job->inputs * taps, channels * taps,
                     place_of(&job->bands, channels, 0, 0)};
    int failed = !places || share_out(job);
    support->release(places);
    return failed;
}
