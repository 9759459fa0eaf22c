/* The part of call.c that borrows NumPy's generators, so that a run draws without the GIL.

   A run holds the locks of all that it has borrowed, but never while Python code runs on its
   thread. If another thread holds one, the run does not wait: it gives all the generators back,
   and Python makes the draw. */

static Object *call_lock(Object *lock, int acquires) {
    static Object *names[2];
    if (!names[acquires])
        names[acquires] = PyUnicode_InternFromString(acquires ? "acquire" : "release");
    Object *blocking = acquires ? &_Py_FalseStruct : NULL;
    return PyObject_CallMethodObjArgs(lock, names[acquires], blocking, NULL);
}

/* The lock of the generator at `position`, unless it has none or an earlier one shares it. */
static Object *own_lock(const Generator *generators, int position) {
    for (int k = 0; k < position && generators[position].lock; k++)
        if (generators[k].lock == generators[position].lock) return NULL;
    return generators[position].lock;
}

static void release_locks(const Generator *generators, int count) {
    Object *error[3];
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    for (int k = 0; k < count; k++) {
        Object *lock = own_lock(generators, k);
        if (lock) Py_DecRef(call_lock(lock, 0));
    }
    PyErr_Restore(error[0], error[1], error[2]);
}

static void unlock_generators(State *state) {
    if (!state->are_generators_locked) return;
    release_locks(state->call.generators, PyTuple_Size(state->handlers));
    state->are_generators_locked = 0;
}

static void return_generators(State *state) {
    Generator *generators = state->call.generators;
    if (!generators) return;
    unlock_generators(state);
    state->call.generators = NULL;
    for (int k = PyTuple_Size(state->handlers); k--;) Py_DecRef(generators[k].loan);
    free(generators);
}

static void lock_generators(State *state) {
    Generator *generators = state->call.generators;
    if (!generators) return;
    for (int k = 0, count = PyTuple_Size(state->handlers); k < count; k++) {
        Object *lock = own_lock(generators, k);
        if (!lock) continue;
        Object *answer = call_lock(lock, 1);
        int is_acquired = answer && PyObject_IsTrue(answer);
        Py_DecRef(answer);
        if (is_acquired) continue;
        PyErr_Clear();
        release_locks(generators, k);
        return_generators(state);
        return;
    }
    state->are_generators_locked = 1;
}

static int borrow(Call *call, int handler) {
    State *state = with_gil(call);
    unlock_generators(state);
    if (!call->generators)
        TRY(!(call->generators = calloc(PyTuple_Size(state->handlers), sizeof(Generator))));
    Object *loan = PyObject_CallObject(PyTuple_GetItem(state->handlers, handler), NULL);
    TRY(!loan);
    Generator *generator = &call->generators[handler];
    Py_DecRef(generator->loan);
    generator->loan = loan;
    if (loan->type == &PyTuple_Type) {
        TRY(!(generator->bits = PyCapsule_GetPointer(PyTuple_GetItem(loan, 0), "BitGenerator")));
        generator->lock = PyTuple_GetItem(loan, 1);
        generator->spare_normal = PyLong_AsVoidPtr(PyTuple_GetItem(loan, 2));
    }
    lock_generators(state);
    return 0;
}
