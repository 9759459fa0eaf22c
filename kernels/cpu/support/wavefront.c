/* Time-skewed tiling. Kernels wait in a batch, and then run together in one pass over memory.

   Each kernel is a loop over rows, and declares which rows of each array its row `i` touches. The
   dependence distances give it a `lag` and a `lead`: its row `i` may run once each earlier kernel
   has run its rows from `i - lead + lead'` to `i + lag - lag'`. The rows are cut into bands.

       kernel 2  | seam |  band  |    gap    |  band  | seam |
       kernel 1  |seam|    band    |  gap  |    band    |seam|
       kernel 0  |        band         |         band        |

   The threads first sweep the bands, with all kernels advancing a few rows at a time. They then
   fill the gaps and the seam, which holds what depends on a boundary or wraps round it. Every row
   runs once, in place and after all that it depends on, so no result depends on the tiling. */
#include <string.h>

#include "common.h"
#include "parts.h"

enum { MOST_KERNELS = 128, MOST_ARRAYS = 24, ARGUMENT_BYTES = 12288, READ = 0, WRITE = 1 };
/* The bytes of all arrays that one step of a sweep covers. Smaller steps gain nothing in L1. */
enum { STEP_BYTES = CACHE_BYTES / 8, FEWEST_CACHED_ROWS = 6 };
/* A batch is not interrupted, so it is kept to some tens of milliseconds. */
#define MOST_WORK ((Integer)1 << 32)
#define FAR ((Integer)1 << 60)

/* The rows of an array that the batch's reads, or its writes, reach outside the bands. */
typedef struct {
    int is_used;
    Integer lag, lead;   /* the gap at a cut `c` touches only rows `c - lag` to `c + lead` */
    Integer top, bottom; /* the seam touches only rows before `top` and from `bottom` on */
} Use;

typedef struct {
    const void *data;
    Integer row_bytes; /* 0 if it is not accessed by rows */
    Use uses[2];
} Array;

typedef struct {
    int count;
    Array items[MOST_ARRAYS];
} Arrays;

typedef struct {
    Kernel kernel;
    Integer lag, lead;
    Integer top, bottom; /* its rows outside these are in the seam */
} Entry;

typedef struct {
    Integer count; /* of kernels, which generated code clears and reads */
    Integer rows, work, argument_bytes, height;
    int large_kernels, bands, parts;
    Arrays arrays;
    Entry entries[MOST_KERNELS];
    Integer cuts[MAXIMUM_PARTS + 1];
    char is_reduced[MAXIMUM_PARTS];
    _Alignas(16) char arguments[ARGUMENT_BYTES];
} Batch;

_Static_assert(sizeof(Batch) <= BATCH_BYTES, "the schedule allocates too little for a batch");

static const Support *support;

static Integer floor_divide(Integer a, Integer b) { return a / b - (a % b < 0); }
static int is_large(const Kernel *kernel) { return kernel->work >= WORK_WORTH_SHARING; }

static int run_alone(const Kernel *k) {
    return support->parallel(k->task, k->arguments, k->rows, k->granule, k->work);
}

static int run_rows(const Kernel *kernel, Integer begin, Integer end) {
    return begin < end && kernel->task(kernel->arguments, 0, begin, end);
}

/* Planning. */

static Array *find(Arrays *arrays, const void *data) {
    for (int i = 0; i < arrays->count; i++)
        if (arrays->items[i].data == data) return &arrays->items[i];
    return NULL;
}

static void copy_arrays(Arrays *copy, const Arrays *arrays) {
    memcpy(copy->items, arrays->items, (copy->count = arrays->count) * sizeof(Array));
}

static int conflicts(const Array *array, const Access *access) {
    return array && (access->writes || array->uses[WRITE].is_used);
}

/* An access in rows of its array: row `i` of the kernel touches `i + first` to `i + last`. */
typedef struct {
    Array *array;
    Integer first, last, shift;
} Span;

/* Returns 0 if the batch cannot order the access by rows. */
static int locate(Arrays *arrays, const Access *access, Integer usual_row_bytes, Span *span) {
    Array *array = find(arrays, access->data);
    Integer row_bytes = most(access->row_items, 0) * access->item_bytes;
    if (access->row_items == FIXED_PLACE) row_bytes = array ? array->row_bytes : usual_row_bytes;
    if (!array) {
        if (arrays->count == MOST_ARRAYS) return 0;
        array = &arrays->items[arrays->count++];
        Use unused = {0, -FAR, -FAR, -FAR, FAR};
        *array = (Array){access->data, row_bytes, {unused, unused}};
    }
    if (row_bytes != array->row_bytes) array->row_bytes = row_bytes = 0;
    *span = (Span){array};
    if (!row_bytes) return !conflicts(array, access);
    if (access->period > 0) {
        Integer turns = floor_divide(access->shift + access->period / 2, access->period);
        span->shift = access->shift - turns * access->period;
    }
    span->first = span->shift + floor_divide(access->first * access->item_bytes, row_bytes);
    span->last = span->shift + floor_divide((access->last + 1) * access->item_bytes - 1, row_bytes);
    return 1;
}

/* Delays a kernel until the earlier kernels' conflicting accesses are done. */
static void follow(Entry *entry, const Access *access, const Span *span) {
    for (int kind = access->writes ? READ : WRITE; kind <= WRITE; kind++) {
        const Use *use = &span->array->uses[kind];
        entry->lag = most(entry->lag, use->lag + span->last);
        entry->lead = most(entry->lead, use->lead - span->first);
        entry->top = most(entry->top, use->top - span->first);
        entry->bottom = least(entry->bottom, use->bottom - span->last);
    }
    if (access->period > 0) {
        entry->top = most(entry->top, -span->shift);
        entry->bottom = least(entry->bottom, access->period - span->shift);
    }
}

/* Notes a kernel's access in its array's `Use`, for the kernels that come after it. */
static void record(const Entry *entry, const Access *access, const Span *span) {
    Use *use = &span->array->uses[access->writes];
    Integer rows = entry->kernel.rows, period = access->period;
    use->lag = most(use->lag, entry->lag - span->first);
    use->lead = most(use->lead, entry->lead + span->last);
    if (entry->top > 0) use->top = most(use->top, entry->top + span->last);
    if (entry->bottom < rows) use->bottom = least(use->bottom, entry->bottom + span->first);
    if (period > 0 && span->shift < 0) use->bottom = least(use->bottom, period + span->first);
    if (period > 0 && rows + span->shift > period)
        use->top = most(use->top, rows + span->last - period);
}

/* Whether the gaps at `count` evenly spaced cuts, and the seam, have no written row in common. */
static int are_apart(const Arrays *arrays, int count, Integer first, Integer last, Integer room) {
    for (int i = 0; i < arrays->count && count; i++) {
        const Use *read = &arrays->items[i].uses[READ], *write = &arrays->items[i].uses[WRITE];
        Integer lag = most(read->lag, write->lag), lead = most(read->lead, write->lead);
        if (write->is_used && (lag + lead > room || most(read->top, write->top) > first - lag ||
                               least(read->bottom, write->bottom) < last + lead))
            return 0;
    }
    return 1;
}

static Integer row_bytes_of(const Arrays *arrays) {
    Integer total = 0;
    for (int i = 0; i < arrays->count; i++) total += arrays->items[i].row_bytes;
    return most(total, 1);
}

/* The most rows of one array that a gap spans. A sweep keeps half as many in the cache. */
static Integer widest_gap(const Arrays *arrays) {
    Integer widest = 0;
    for (int i = 0; i < arrays->count; i++) {
        const Use *uses = arrays->items[i].uses;
        if (!uses[WRITE].is_used) continue;
        Integer lag = most(uses[READ].lag, uses[WRITE].lag);
        widest = most(widest, lag + most(uses[READ].lead, uses[WRITE].lead));
    }
    return widest;
}

/* Whether the gaps are narrow enough for a band on each thread, and for the cache. */
static int leaves_room(const Batch *batch, const Arrays *arrays) {
    int bands = support->threads;
    Integer band = batch->rows / bands, gap = widest_gap(arrays);
    return 2 * gap <= band && are_apart(arrays, bands - 1, band, batch->rows - band, band) &&
           gap / 2 <= most(CACHE_BYTES / row_bytes_of(arrays), FEWEST_CACHED_ROWS);
}

/* Adds a kernel to the batch, or returns 0 and leaves the batch as it was. */
static int add(Batch *batch, const Kernel *kernel, const Access *accesses, int count) {
    Integer bytes = (kernel->argument_bytes + 15) & ~15, edge = batch->rows / 8;
    if (batch->count == MOST_KERNELS || batch->argument_bytes + bytes > ARGUMENT_BYTES ||
        batch->work + kernel->work > MOST_WORK)
        return 0;
    if (is_large(kernel) && most(kernel->rows - batch->rows, batch->rows - kernel->rows) > edge)
        return 0;
    Arrays arrays;
    copy_arrays(&arrays, &batch->arrays);
    Entry entry = {*kernel, -FAR, -FAR, 0, kernel->rows};
    Span spans[count];
    int is_boundary = 1;
    for (int i = 0; i < count; i++) {
        const Access *access = &accesses[i];
        if (!locate(&arrays, access, arrays.count ? arrays.items[0].row_bytes : 0, &spans[i]))
            return 0;
        if (spans[i].first > spans[i].last) spans[i].last = spans[i].first; /* an empty loop's */
        spans[i].array->uses[access->writes].is_used = 1;
        if (spans[i].array->row_bytes) follow(&entry, access, &spans[i]);
        is_boundary &= access->row_items == FIXED_PLACE &&
                       (spans[i].last < edge || spans[i].first >= batch->rows - edge ||
                        !conflicts(spans[i].array, access));
    }
    if (entry.lag < -FAR / 2) entry.lag = entry.lead = 0;
    entry.top = is_boundary ? kernel->rows : least(entry.top, kernel->rows);
    entry.bottom = most(entry.bottom, entry.top);
    for (int i = 0; i < count; i++) {
        const Span *span = &spans[i];
        Use *use = &span->array->uses[accesses[i].writes];
        if (!is_boundary) record(&entry, &accesses[i], span);
        else if (span->last < edge) use->top = most(use->top, span->last + 1);
        else use->bottom = least(use->bottom, span->first);
    }
    if (!leaves_room(batch, &arrays)) return 0;
    copy_arrays(&batch->arrays, &arrays);
    entry.kernel.arguments = batch->arguments + batch->argument_bytes;
    memcpy(entry.kernel.arguments, kernel->arguments, kernel->argument_bytes);
    batch->entries[batch->count++] = entry;
    batch->argument_bytes += bytes;
    batch->work += kernel->work;
    batch->large_kernels += is_large(kernel);
    return 1;
}

/* Running. */

static Integer start_of_part(const Batch *batch, int part) {
    const Kernel *last = &batch->entries[batch->count - 1].kernel;
    return part_start(last->rows, last->granule, batch->parts, part);
}

static int reduce_part(Batch *batch, int part) {
    const Kernel *last = &batch->entries[batch->count - 1].kernel;
    batch->is_reduced[part] = 1;
    Integer begin = start_of_part(batch, part), end = start_of_part(batch, part + 1);
    return last->task(last->arguments, part, begin, end);
}

/* Runs the rows of each kernel from `next` to `end`, as a wavefront. A reduction, which can only
   be the last kernel, runs in the same parts as it would alone, and leaves those that stick out. */
static int sweep(Batch *batch, Integer *next, const Integer *end) {
    int plain = batch->count - !!batch->parts, part = 0;
    Integer front = FAR, stop = -FAR;
    for (int k = 0; k < batch->count; k++) {
        if (next[k] >= end[k]) continue;
        front = least(front, next[k] + batch->entries[k].lag);
        stop = most(stop, end[k] + batch->entries[k].lag);
    }
    while (part < batch->parts && start_of_part(batch, part) < next[plain]) part++;
    while (front < stop) {
        front += batch->height;
        for (int k = 0; k < plain; k++) {
            Integer limit = least(front - batch->entries[k].lag, end[k]);
            TRY(run_rows(&batch->entries[k].kernel, next[k], limit));
            next[k] = most(next[k], limit);
        }
        if (!batch->parts) continue;
        Integer limit = least(front - batch->entries[plain].lag, end[plain]);
        while (part < batch->parts && start_of_part(batch, part + 1) <= limit)
            TRY(reduce_part(batch, part++));
    }
    return 0;
}

static int run_band(void *job, Integer band, Integer begin, Integer finish) {
    Batch *batch = job;
    Integer next[MOST_KERNELS], end[MOST_KERNELS];
    for (int k = 0; k < batch->count; k++) {
        const Entry *entry = &batch->entries[k];
        next[k] = most(batch->cuts[band] + entry->lead, entry->top);
        end[k] = least(batch->cuts[band + 1] - entry->lag, entry->bottom);
    }
    return sweep(batch, next, end);
}

/* The seam takes the place of the gap before the first band. */
static int run_gap(void *job, Integer band, Integer begin, Integer finish) {
    Batch *batch = job;
    Integer cut = batch->cuts[band];
    for (int k = 0; k < batch->count - !!batch->parts; k++) {
        const Entry *entry = &batch->entries[k];
        const Kernel *kernel = &entry->kernel;
        if (band)
            TRY(run_rows(kernel, most(cut - entry->lag, entry->top),
                         least(cut + entry->lead, entry->bottom)));
        else TRY(run_rows(kernel, 0, entry->top) || run_rows(kernel, entry->bottom, kernel->rows));
    }
    return 0;
}

static int reduce_rest(void *job, Integer band, Integer begin, Integer finish) {
    Batch *batch = job;
    int last = batch->parts * (band + 1) / batch->bands;
    for (int part = batch->parts * band / batch->bands; part < last; part++)
        TRY(!batch->is_reduced[part] && reduce_part(batch, part));
    return 0;
}

/* Cuts the rows into bands, along a reduction's parts if any. Returns 0 if gaps overlap. */
static int cut(Batch *batch, int bands) {
    const Entry *last = &batch->entries[batch->count - 1];
    Integer *cuts = batch->cuts, room = FAR;
    for (int band = 1; band < bands; band++) {
        cuts[band] = batch->rows * band / bands;
        if (batch->parts)
            cuts[band] = start_of_part(batch, batch->parts * band / bands) + last->lag;
        if (band > 1) room = least(room, cuts[band] - cuts[band - 1]);
    }
    cuts[0] = -FAR / 4, cuts[bands] = FAR / 4;
    batch->bands = bands;
    return are_apart(&batch->arrays, bands - 1, cuts[1], cuts[bands - 1], room);
}

static int run_tiled(Batch *batch) {
    Integer gap_work = 0, remaining = 0;
    for (int k = 0; k < batch->count - !!batch->parts; k++) {
        const Entry *entry = &batch->entries[k];
        Integer rows = entry->kernel.rows, seam = rows - (entry->bottom - entry->top);
        Integer left = least(seam + (batch->bands - 1) * (entry->lag + entry->lead), rows);
        gap_work += left * (entry->kernel.work / most(rows, 1) + 1);
    }
    batch->height = most(STEP_BYTES / row_bytes_of(&batch->arrays), 1);
    if (batch->height > 128) batch->height &= ~63; /* the rows are items, so keep whole vectors */
    memset(batch->is_reduced, 0, batch->parts);
    TRY(!support->parallel_parts(run_band, batch, batch->bands, batch->work));
    if (gap_work) TRY(!support->parallel_parts(run_gap, batch, batch->bands, gap_work));
    for (int part = 0; part < batch->parts; part++)
        if (!batch->is_reduced[part])
            remaining += batch->entries[batch->count - 1].kernel.work / batch->parts + 1;
    return remaining && !support->parallel_parts(reduce_rest, batch, batch->bands, remaining);
}

static int run_batch(Batch *batch) {
    if (batch->large_kernels > 1) {
        /* Spare bands even out the threads' loads, where their gaps cost little. */
        int bands = support->threads;
        Integer gap = widest_gap(&batch->arrays) + 1;
        while (bands > 1 && bands < 8 * support->threads && 2 * bands <= MAXIMUM_PARTS &&
               (!batch->parts || 2 * bands <= batch->parts) && 32 * gap * bands <= batch->rows &&
               batch->work >= 64 * (Integer)WORK_WORTH_SHARING * bands)
            bands *= 2;
        int has_parts_enough = !batch->parts || batch->parts >= bands;
        if (has_parts_enough && cut(batch, bands)) return run_tiled(batch);
    }
    for (int k = 0; k < batch->count; k++) TRY(!run_alone(&batch->entries[k].kernel));
    return 0;
}

static int flush(void *memory) {
    Batch *batch = memory;
    int failed = batch->count && run_batch(batch);
    batch->count = 0;
    return failed;
}

static int depends_on(Batch *batch, const Access *accesses, int count) {
    for (int i = 0; i < count; i++)
        if (conflicts(find(&batch->arrays, accesses[i].data), &accesses[i])) return 1;
    return 0;
}

static int defer(void *memory, const Kernel *kernel, const Access *accesses, int count) {
    Batch *batch = memory;
    if (batch->count) {
        if (!is_large(kernel) && !depends_on(batch, accesses, count)) return run_alone(kernel);
        if (add(batch, kernel, accesses, count)) {
            if (!kernel->reduces) return 1;
            batch->parts = parts_for(kernel->rows, kernel->granule, kernel->work);
            return flush(batch) ? 0 : batch->parts;
        }
        if (flush(batch)) return 0;
    }
    if (!is_large(kernel) || kernel->reduces) return run_alone(kernel);
    batch->rows = kernel->rows;
    batch->work = batch->argument_bytes = batch->large_kernels = batch->parts = 0;
    batch->arrays.count = 0;
    return add(batch, kernel, accesses, count) || run_alone(kernel);
}

EXPORT void install(Support *table) {
    support = table;
    table->defer = defer;
    table->flush = flush;
}
