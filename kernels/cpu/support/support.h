/* The interface between generated code and the support libraries. An int result is normally 0 for
   success. A failure with no Python exception set means that memory ran out. */
#ifndef TOSTATIC_SUPPORT_H
#define TOSTATIC_SUPPORT_H

typedef long long Integer;

/* NumPy's type numbers. */
typedef enum {
    BOOL = 0, INT8 = 1, UINT8 = 2, INT16 = 3, UINT16 = 4, INT32 = 5, UINT32 = 6, INT64 = 7,
    UINT64 = 8, FLOAT32 = 11, FLOAT64 = 12, COMPLEX64 = 14, COMPLEX128 = 15, FLOAT16 = 23,
} Type;

/* One block of the arena, with its capacity. */
typedef struct {
    void *data;
    Integer bytes;
} Slot;

/* A random generator that a run has borrowed, if `bits` is not null. */
typedef struct {
    struct BitGenerator *bits;
    struct SpareNormal *spare_normal;
    struct Object *lock, *loan;
} Generator;

/* One run of a schedule. The rest of its state is private to call.c. */
typedef struct {
    Integer budget; /* work that may be done before the next pause */
    Slot *slots;
    Generator *generators; /* null, or one for each handler */
} Call;

/* Processes the items from `begin` to `end`, which are part number `part` of a parallel job. */
typedef int Task(void *arguments, Integer part, Integer begin, Integer end);
#define MAXIMUM_PARTS 128

/* A job that may wait in a batch, and what each of its rows touches. See `RowAccess` in ir.py. */
typedef struct {
    Task *task;
    void *arguments;
    Integer rows, granule, work;
    int argument_bytes, reduces;
} Kernel;

#define FIXED_PLACE (-1)
typedef struct {
    const void *data;
    int item_bytes, writes;
    Integer row_items, first, last, period, shift;
} Access;

typedef struct {
    const void *data;
    const Integer *batch_strides;
    Integer row_stride, column_stride;
} Matrices;

typedef struct {
    Type type;
    void *result;
    Matrices left, right;
    int batch_rank;
    const Integer *batch;
    Integer rows, inner, columns;
    int accumulate; /* the product is added to the result; only for real types */
    void *packed;   /* room to keep the packed right matrix, whose first item is zero at first */
    Integer packed_items;
} Product;

typedef struct {
    /* These read the inputs at first, and after `call_handler` what the handler returned. */
    int (*read_scalar)(Call *, int position, Type, void *value);
    void *(*input_array)(Call *, int position, Type);
    void *(*input_span)(Call *, int position, Type); /* the lowest item, with any strides */
    int (*read_array)(Call *, int position, Type, Slot *, Integer size);

    /* These fill the arguments after `begin_arguments`, and otherwise the outputs. */
    int (*put_scalar)(Call *, int position, Type, const void *value);
    int (*put_copy)(Call *, int position, Type, int rank, const Integer *shape, const void *data);
    /* Like `put_copy`, but it may take the memory out of the slot. */
    int (*put_slot)(Call *, int position, Type, int rank, const Integer *shape, Slot *);
    /* Like `put_copy`, but it may make a view of `data`, which is an input's or else the slot's. */
    int (*put_view)(Call *, int position, Type, int rank, const Integer *shape, void *data, Slot *);
    void *(*put_empty)(Call *, int position, Type, int rank, const Integer *shape);

    int (*begin_arguments)(Call *, int count);
    int (*call_handler)(Call *, int handler, int results); /* -1 results: it must raise */
    int (*call_shortcut)(Call *, int handler, Type, void *value); /* see `HostCall` in ir.py */
    int (*pause)(Call *); /* releases the GIL, and runs signal handlers now and then */
    /* Fills `generators[handler]`. Any later call here may clear it again; see borrowing.h. */
    int (*borrow)(Call *, int handler);
    int (*has_error)(Call *);
    void (*take_gil)(Call *); /* until the next pause */
    int (*clear_error)(Call *); /* returns whether a Python exception was set */

    /* `estimate` is `size` worked out in floating point, where it cannot have wrapped around. */
    void *(*acquire)(Integer size, double estimate, int item_bytes);
    void (*release)(void *);
    int (*reserve)(Slot *, Integer size, double estimate, int item_bytes, int keep);

    /* Splits `count` items at multiples of `granule`, and returns the number of parts, or 0 if one
       failed. The split depends on the arguments alone, never on the number of threads. */
    int (*parallel)(Task *, void *arguments, Integer count, Integer granule, Integer work);
    int (*parallel_parts)(Task *, void *arguments, int parts, Integer work); /* one item each */
    /* For a task that may run for ever: whether Ctrl-C or another part has failed its job. */
    int (*should_stop)(void);
    int threads;
    /* Like `parallel`, but a kernel that reduces nothing may wait until its batch is flushed. The
       first integer of a batch is the number of kernels in it. */
    int (*defer)(void *batch, const Kernel *, const Access *, int accesses);
    int (*flush)(void *batch);
    /* Runs jobs serially for a while, since BLAS's threads keep spinning after their own job. */
    void (*stand_aside)(void);

    int (*multiply[COMPLEX128 + 1])(const Product *); /* one for each type */
    int (*sort)(Call *, Type, int item_bytes, void *result, const void *source, Integer rows,
                Integer length, int positions);
    int (*sort_with_numpy)(Call *, Type, void *items, Integer rows, Integer length);
    void (*nonzero)(Integer *result, const void *mask, Integer size, Integer count);
} Support;

/* The one symbol that generated code exports for the loader. */
typedef struct {
    int (*run)(Call *);
    const Support **support;
    int inputs, outputs, slots;
} Program;

#define EXPORT __attribute__((visibility("default")))
#define NOINLINE __attribute__((noinline))
#define TRY(...) do { if (__builtin_expect(!!(__VA_ARGS__), 0)) return 1; } while (0)

/* Counts work, so that a run lets go of the GIL once it proves long, and then looks for signals. */
#define SPEND(work) TRY((call->budget -= (work)) < 0 && support->pause(call))

/* The same in a task, which may be on any thread, and has a `budget` of its own. */
#define TASK_BUDGET (1 << 24)
#define SPEND_IN_TASK(work)                                                                        \
    TRY((budget -= (work)) < 0 && (budget = TASK_BUDGET, support->should_stop()))

#define RESERVE(slot, size, estimate, item_bytes, keep)                                            \
    TRY(((estimate) * (item_bytes) > slots[slot].bytes || !slots[slot].data) &&                    \
        support->reserve(&slots[slot], size, estimate, item_bytes, keep))

#define MUST_MOVE(slot, estimate, item_bytes)                                                      \
    (slots[slot].data && (estimate) * (item_bytes) > slots[slot].bytes)

#define SWAP(first, second)                                                                        \
    do { Slot held = slots[first]; slots[first] = slots[second]; slots[second] = held; } while (0)

/* No iteration of the next loop touches memory that another one writes. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* A loop that is unrolled first would not be vectorised. */
#ifdef __clang__
#define NOT_UNROLLED _Pragma("clang loop unroll(disable)")
#else
#define NOT_UNROLLED _Pragma("GCC unroll 1")
#endif

/* gcc 12 fuses products into alternating sums and differences in spite of -ffp-contract=off. */
#if __GNUC__ == 12 && !defined __clang__
#define ROUNDED(product) __builtin_assoc_barrier(product)
#else
#define ROUNDED(product) (product)
#endif

#if defined __AVX512F__
#define VECTOR_BYTES 64
#elif defined __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#endif
