/* The border between Python and a compiled schedule: arguments, results, handlers and the GIL. */
#include <stdlib.h>
#include <string.h>

#include "core.h"
#include "python.h"

/* A run keeps the GIL for its first microseconds, since getting it back can take far longer. */
enum { WORK_WITH_GIL = 1 << 17, WORK_BETWEEN_PAUSES = 1 << 20 };
enum { NANOSECONDS_BETWEEN_POLLS = 50000000, MAXIMUM_RANK = 64 };
enum { SMALLEST_RECYCLED_OUTPUT = 1 << 17, SMALLEST_VIEW = 1 << 14 };

typedef struct {
    Call call;
    Object *const *inputs;
    ptrdiff_t input_count;
    Object *handlers;
    Object *outputs, *arguments, *returned; /* owned tuples, or null */
    Object *shortcuts;                      /* likewise: each handler's pair of functions */
    int are_generators_locked;
    void *thread;                           /* null while this call holds the GIL */
    Integer next_poll;
} State;

static Descriptor *descriptors[FLOAT16 + 1];
static Object *recycling_allocator;
static Support support;

/* Takes the GIL, unless this call holds it. */
static State *with_gil(Call *call) {
    State *state = (State *)call;
    if (state->thread) {
        PyEval_RestoreThread(state->thread);
        state->thread = NULL;
        call->budget = WORK_WITH_GIL;
    }
    return state;
}

#include "borrowing.h"

static int pause_call(Call *call) {
    State *state = (State *)call;
    Integer now = nanoseconds();
    if (!state->thread || now >= state->next_poll) {
        with_gil(call);
        unlock_generators(state); /* for the signal's handler, and for other threads */
        if (PyErr_CheckSignals()) return 1;
        lock_generators(state);
        state->thread = PyEval_SaveThread();
        state->next_poll = nanoseconds() + NANOSECONDS_BETWEEN_POLLS;
    }
    call->budget = WORK_BETWEEN_PAUSES;
    return 0;
}

static _Thread_local Call *current_call;

int is_interrupted(void) {
    if (!current_call || !pause_call(current_call)) return 0;
    /* This thread now waits for the workers, and a library's loop may need the GIL to finish. */
    ((State *)current_call)->thread = PyEval_SaveThread();
    return 1;
}

/* A tuple that is filled while Python code runs, and so is hidden from `gc.get_objects`: reading an
   empty item would crash, and a second reference would make `PyTuple_SetItem` fail. */
static Object *new_private_tuple(ptrdiff_t size) {
    Object *tuple = PyTuple_New(size);
    if (tuple) PyObject_GC_UnTrack(tuple);
    return tuple;
}

static Object *item_at(Call *call, int position) {
    State *state = with_gil(call);
    return state->returned ? PyTuple_GetItem(state->returned, position) : state->inputs[position];
}

/* Reads a number that needs no conversion. For any other it returns nonzero, and raises nothing. */
static int read_plain_number(Object *number, Type type, void *value) {
    int overflowed = 0;
    if (number->type == &PyFloat_Type && type == FLOAT64)
        *(double *)value = PyFloat_AsDouble(number);
    else if (number->type == &PyLong_Type && type == INT64)
        *(Integer *)value = PyLong_AsLongLongAndOverflow(number, &overflowed);
    else if (number->type == descriptors[type]->scalar_type)
        memcpy(value, ((Scalar *)number)->value, descriptors[type]->item_bytes);
    else
        return 1;
    return overflowed;
}

static int read_scalar(Call *call, int position, Type type, void *value) {
    Object *item = item_at(call, position);
    if (!read_plain_number(item, type, value)) return 0;
    Descriptor *descriptor = descriptors[type];
    Object *scalar = PyObject_CallFunctionObjArgs(descriptor->scalar_type, item, NULL);
    if (!scalar) return 1;
    int failed = read_plain_number(scalar, type, value);
    if (failed)
        PyErr_Format(PyExc_TypeError, "item %d must be a scalar of %S", position, descriptor);
    Py_DecRef(scalar);
    return failed;
}

static Array *checked_input(Call *call, int position, Type type, int flags) {
    Object *item = item_at(call, position);
    Array *array = (Array *)item;
    Descriptor *wanted = descriptors[type];
    if ((item->type == PyArray_Type || PyType_IsSubtype(item->type, PyArray_Type)) &&
        (array->flags & flags) == flags &&
        (array->descriptor == wanted || PyArray_EquivTypes(array->descriptor, wanted)))
        return array;
    return (Array *)PyErr_Format(PyExc_TypeError, "input %d must be %s array of %S", position,
                                 flags ? "a C-contiguous" : "an", wanted);
}

static void *input_array(Call *call, int position, Type type) {
    Array *array = checked_input(call, position, type, C_CONTIGUOUS);
    return array ? array->data : NULL;
}

static void *input_span(Call *call, int position, Type type) {
    Array *array = checked_input(call, position, type, 0);
    if (!array) return NULL;
    char *lowest = array->data;
    for (int axis = 0; axis < array->rank; axis++)
        if (array->strides[axis] < 0 && array->shape[axis])
            lowest += array->strides[axis] * (array->shape[axis] - 1);
    return lowest;
}

static Integer size_of(const Array *array) {
    Integer size = 1;
    for (int axis = 0; axis < array->rank; axis++) size *= array->shape[axis];
    return size;
}

static int read_array(Call *call, int position, Type type, Slot *slot, Integer size) {
    Object *item = item_at(call, position);
    Descriptor *descriptor = descriptors[type];
    Py_IncRef(&descriptor->object);
    Array *array = PyArray_FromAny(item, descriptor, 0, 0, C_CONTIGUOUS, NULL);
    if (!array) return 1;
    int failed = size_of(array) != size;
    if (failed)
        PyErr_Format(PyExc_ValueError, "result %d of a host call has %lld items, not %lld",
                     position, (long long)size_of(array), (long long)size);
    failed = failed || reserve(slot, size, size, descriptor->item_bytes, 0);
    if (!failed) memcpy(slot->data, array->data, size * descriptor->item_bytes);
    Py_DecRef(&array->object);
    return failed;
}

static int put(State *state, int position, Object *item) {
    Object *tuple = state->arguments ? state->arguments : state->outputs;
    return !item || PyTuple_SetItem(tuple, position, item);
}

static int put_scalar(Call *call, int position, Type type, const void *value) {
    State *state = with_gil(call);
    return put(state, position, PyArray_Scalar(value, descriptors[type], NULL));
}

/* The slot whose memory the next new array takes over, which saves a copy. */
static _Thread_local Slot *donor;

static void *allocate_output(void *context, size_t bytes) {
    if (!donor || donor->bytes < (Integer)bytes) return acquire(bytes, bytes, 1);
    void *data = donor->data;
    *donor = (Slot){NULL, 0};
    return data;
}

static void *allocate_zeros(void *context, size_t count, size_t item_bytes) {
    void *data = acquire(count * item_bytes, (double)count * item_bytes, 1);
    return data ? memset(data, 0, count * item_bytes) : NULL;
}

static void *resize_output(void *context, void *data, size_t bytes) {
    Slot slot = {data, data ? capacity_of(data) : 0};
    return reserve(&slot, bytes, bytes, 1, 1) ? NULL : slot.data;
}

static void free_output(void *context, void *data, size_t bytes) { release(data); }

/* malloc returns a large block to the system, and faulting its pages in again on every call can
   take several times as long as the kernel. NumPy remembers which allocator an array came from. */
static Array *new_array(Descriptor *descriptor, int rank, const Integer *shape, double bytes) {
    Object *current = bytes < SMALLEST_RECYCLED_OUTPUT ? NULL : PyDataMem_GetHandler();
    Py_DecRef(current);
    int recycle = current == PyDataMem_DefaultHandler; /* not over a choice of the user's */
    if (recycle) {
        if (!(current = PyDataMem_SetHandler(recycling_allocator))) return NULL;
        Py_DecRef(current);
    }
    Py_IncRef(&descriptor->object);
    Array *array = PyArray_NewFromDescr(PyArray_Type, descriptor, rank, shape, NULL, NULL, 0, NULL);
    if (recycle) {
        if (!array) PyErr_Clear(); /* the caller raises MemoryError */
        Py_DecRef(PyDataMem_SetHandler(NULL));
    }
    return array;
}

static Array *put_array(Call *call, int position, Type type, int rank, const Integer *shape) {
    State *state = with_gil(call);
    Descriptor *descriptor = descriptors[type];
    /* Outputs are made before the schedule has had its chance to complain of a negative size. */
    Integer extents[MAXIMUM_RANK];
    double bytes = descriptor->item_bytes;
    for (int axis = 0; axis < rank && axis < MAXIMUM_RANK; axis++)
        bytes *= extents[axis] = shape[axis] < 0 ? 0 : shape[axis];
    if (bytes >= 0x1p62) return NULL;
    Array *array = new_array(descriptor, rank, extents, bytes);
    return put(state, position, (Object *)array) ? NULL : array;
}

static void *put_empty(Call *call, int position, Type type, int rank, const Integer *shape) {
    Array *array = put_array(call, position, type, rank, shape);
    return array ? array->data : NULL;
}

static int put_copy(Call *call, int position, Type type, int rank, const Integer *shape,
                    const void *data) {
    Array *array = put_array(call, position, type, rank, shape);
    if (!array) return 1;
    Integer bytes = size_of(array) * descriptors[type]->item_bytes;
    if (bytes && array->data != data) memcpy(array->data, data, bytes);
    return 0;
}

static int put_slot(Call *call, int position, Type type, int rank, const Integer *shape,
                    Slot *slot) {
    double bytes = descriptors[type]->item_bytes;
    for (int axis = 0; axis < rank; axis++) bytes *= shape[axis];
    with_gil(call);
    /* The array may live long, so it must not hold on to much more memory than it needs. */
    donor = slot->bytes <= 2.5 * bytes ? slot : NULL;
    int failed = put_copy(call, position, type, rank, shape, slot->data);
    donor = NULL;
    return failed;
}

static const char LENT_SLOT[] = "tostatic slot";

/* The view's base is the caller's array, or else a capsule that remembers the slot. */
static int put_view(Call *call, int position, Type type, int rank, const Integer *shape, void *data,
                    Slot *slot) {
    State *state = with_gil(call);
    Integer bytes = descriptors[type]->item_bytes;
    for (int axis = 0; axis < rank; axis++) bytes *= shape[axis];
    Array *input = NULL;
    for (ptrdiff_t k = 0; k < state->input_count && !slot; k++) {
        Array *each = (Array *)state->inputs[k];
        if (each->object.type == PyArray_Type && each->data == data) input = each;
    }
    if (bytes < SMALLEST_VIEW || !(slot || input))
        return put_copy(call, position, type, rank, shape, data);
    Py_IncRef(&descriptors[type]->object);
    Array *view = PyArray_NewFromDescr(PyArray_Type, descriptors[type], rank, shape, NULL, data,
                                       input ? input->flags & WRITEABLE : WRITEABLE, NULL);
    TRY(put(state, position, (Object *)view));
    Py_IncRef((Object *)input);
    TRY(!(view->base = input ? &input->object : PyCapsule_New(data, LENT_SLOT, NULL)));
    return slot && PyCapsule_SetContext(view->base, slot);
}

static void release_owned(Object *capsule) {
    release(PyCapsule_GetPointer(capsule, LENT_SLOT));
}

/* Makes each view among the arguments the owner of its slot's memory. */
static void give_slots_to_views(Object *arguments) {
    for (ptrdiff_t k = 0; k < PyTuple_Size(arguments); k++) {
        Array *view = (Array *)PyTuple_GetItem(arguments, k);
        if (view->object.type != PyArray_Type || !PyCapsule_IsValid(view->base, LENT_SLOT))
            continue;
        *(Slot *)PyCapsule_GetContext(view->base) = (Slot){NULL, 0};
        PyCapsule_SetDestructor(view->base, release_owned);
    }
}

static int begin_arguments(Call *call, int count) {
    State *state = with_gil(call);
    unlock_generators(state);
    return !(state->arguments = new_private_tuple(count));
}

/* Calls `function` on the arguments that have been put. A null one passes its exception on. */
static Object *call_on_arguments(State *state, Object *function) {
    Object *returned = function ? PyObject_CallObject(function, state->arguments) : NULL;
    /* The traceback outlives the run, and its frames may hold views. */
    if (!returned) give_slots_to_views(state->arguments);
    Py_DecRef(state->arguments);
    state->arguments = NULL;
    return returned;
}

static int call_handler(Call *call, int handler, int results) {
    State *state = with_gil(call);
    return_generators(state); /* the handler may replace one */
    Object *returned = call_on_arguments(state, PyTuple_GetItem(state->handlers, handler));
    Py_DecRef(state->returned);
    Py_DecRef(state->shortcuts); /* the handler may have replaced an object that they call */
    state->returned = state->shortcuts = NULL;
    if (!returned) return 1;
    if (results > 0) state->returned = PySequence_Tuple(returned);
    Py_DecRef(returned);
    if (results == 0) return 0;
    if (results < 0) return !PyErr_Format(PyExc_RuntimeError, "handler %d did not raise", handler);
    if (!state->returned) return 1;
    if (PyTuple_Size(state->returned) == results) return 0;
    return !PyErr_Format(PyExc_TypeError, "handler %d must return %d results", handler, results);
}

static Object *shortcut_of(State *state, int handler) {
    if (!state->shortcuts) state->shortcuts = new_private_tuple(PyTuple_Size(state->handlers));
    if (!state->shortcuts) return NULL;
    Object *pair = PyTuple_GetItem(state->shortcuts, handler);
    if (pair) return pair;
    pair = PyObject_CallObject(PyTuple_GetItem(state->handlers, handler), NULL);
    return !pair || PyTuple_SetItem(state->shortcuts, handler, pair) ? NULL : pair;
}

static int call_shortcut(Call *call, int handler, Type type, void *value) {
    State *state = with_gil(call);
    Object *pair = shortcut_of(state, handler);
    Object *number = call_on_arguments(state, pair ? PyTuple_GetItem(pair, 0) : NULL);
    if (!number) return 1;
    int failed = read_plain_number(number, type, value);
    if (failed) {
        Object *results = PyObject_CallFunctionObjArgs(PyTuple_GetItem(pair, 1), number, NULL);
        Py_DecRef(state->returned);
        state->returned = results ? PySequence_Tuple(results) : NULL;
        Py_DecRef(results);
        failed = !state->returned || read_scalar(call, 0, type, value);
    }
    Py_DecRef(number);
    if (!failed) lock_generators(state);
    return failed;
}

static int has_error(Call *call) {
    with_gil(call);
    return PyErr_Occurred() != NULL;
}

static void take_gil(Call *call) { with_gil(call); }

static int clear_error(Call *call) {
    if (!has_error(call)) return 0;
    PyErr_Clear();
    return 1;
}

static int sort_with_numpy(Call *call, Type type, void *items, Integer rows, Integer length) {
    with_gil(call); /* NumPy lets go of it again */
    Integer shape[] = {rows, length};
    Py_IncRef(&descriptors[type]->object);
    Array *view = PyArray_NewFromDescr(PyArray_Type, descriptors[type], 2, shape, NULL, items,
                                       WRITEABLE, NULL);
    int failed = !view || PyArray_Sort(view, 1, 0);
    Py_DecRef((Object *)view);
    return failed;
}

/* `self` holds the address of the Program, the tuple of handlers, and the loaded library. */
static Object *run_program(Object *self, Object *const *inputs, ptrdiff_t count) {
    const Program *program = PyLong_AsVoidPtr(PyTuple_GetItem(self, 0));
    if (count != program->inputs)
        return PyErr_Format(PyExc_TypeError, "the schedule takes %d inputs, not %zd",
                            program->inputs, count);
    Slot slots[program->slots + 1];
    memset(slots, 0, sizeof slots);
    State state = {.call = {WORK_WITH_GIL, slots}, .inputs = inputs, .input_count = count};
    state.handlers = PyTuple_GetItem(self, 1);
    state.outputs = new_private_tuple(program->outputs);
    Call *enclosing = current_call;
    current_call = &state.call;
    int failed = !state.outputs || program->run(&state.call);
    current_call = enclosing;
    for (int slot = 0; slot < program->slots; slot++) release(slots[slot].data);
    with_gil(&state.call);
    return_generators(&state);
    Py_DecRef(state.arguments);
    Py_DecRef(state.returned);
    Py_DecRef(state.shortcuts);
    if (!failed) return state.outputs;
    Py_DecRef(state.outputs);
    return PyErr_Occurred() ? NULL : PyErr_NoMemory();
}

EXPORT Object *make_function(Object *self) {
    static Method method = {"compiled_schedule", run_program, METH_FASTCALL, NULL};
    const Program *program = PyLong_AsVoidPtr(PyTuple_GetItem(self, 0));
    *program->support = &support;
    return PyCFunction_NewEx(&method, self, NULL);
}

/* See `array_test` in loader.py. */
static Object *is_like(Object *self, Object *const *pair, ptrdiff_t count) {
    enum { WANTED = C_CONTIGUOUS | ALIGNED | WRITEABLE };
    const Array *array = (Array *)pair[0], *model = (Array *)pair[1];
    int is_alike = array->object.type == PyArray_Type && (array->flags & WANTED) == WANTED &&
                   array->descriptor == model->descriptor && array->rank == model->rank;
    for (int axis = 0; is_alike && axis < array->rank; axis++)
        is_alike = array->shape[axis] == model->shape[axis];
    return PyBool_FromLong(is_alike);
}

EXPORT Object *make_array_test(void) {
    static Method method = {"is_like", is_like, METH_FASTCALL, NULL};
    return PyCFunction_NewEx(&method, NULL, NULL);
}

/* Returns the table, for the other support libraries to complete. */
EXPORT Support *install(Object *numpy_capsule, int threads) {
    static Allocator allocator = {
        "tostatic", 1, {NULL, allocate_output, allocate_zeros, resize_output, free_output}};
    if (numpy_api) return &support;
    if (!(recycling_allocator = PyCapsule_New(&allocator, "mem_handler", NULL))) return NULL;
    if (!(numpy_api = PyCapsule_GetPointer(numpy_capsule, NULL))) return NULL;
    for (int type = 0; type <= COMPLEX128; type++) descriptors[type] = PyArray_DescrFromType(type);
    descriptors[FLOAT16] = PyArray_DescrFromType(FLOAT16);
    start_pool(threads);
    support = (Support){
        .read_scalar = read_scalar, .input_array = input_array, .input_span = input_span,
        .read_array = read_array,
        .put_scalar = put_scalar, .put_copy = put_copy, .put_slot = put_slot,
        .put_view = put_view, .put_empty = put_empty,
        .begin_arguments = begin_arguments, .call_handler = call_handler,
        .call_shortcut = call_shortcut, .pause = pause_call,
        .borrow = borrow, .take_gil = take_gil, .has_error = has_error, .clear_error = clear_error,
        .acquire = acquire, .release = release, .reserve = reserve,
        .parallel = parallel, .threads = threads < MAXIMUM_PARTS ? threads : MAXIMUM_PARTS,
        .parallel_parts = parallel_parts, .should_stop = should_stop,
        .stand_aside = stand_aside, .sort_with_numpy = sort_with_numpy,
    };
    return &support;
}
