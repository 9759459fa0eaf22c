/* The routines that draw from the standard library's `Random`, by the formulas of its methods.

   The generator's own builtins give the bits, under the GIL, which is its only lock. Operand 0 is
   the result, and the others are doubles. sizes[0] is the handler that lends the generator. */
extern struct Object _Py_NoneStruct;
void Py_DecRef(struct Object *);
struct Object *PyDict_GetItem(struct Object *, struct Object *key);
int PyDict_SetItem(struct Object *, struct Object *key, struct Object *);
double PyFloat_AsDouble(struct Object *);
struct Object *PyFloat_FromDouble(double);
struct Object *PyErr_Occurred(void);
struct Object *PyList_GetItem(struct Object *, Integer);
long long PyLong_AsLongLong(struct Object *);
struct Object *PyLong_FromLong(long);
struct Object *PyObject_CallFunctionObjArgs(struct Object *, ...);

/* The items of a loan, which is a list, or None if compiled code must not draw. */
enum { LENT_RANDOM, LENT_GETRANDBITS, LENT_ATTRIBUTES, LENT_SPARE_NAME };

#define BEGIN_PYTHON_DRAW                                                                          \
    if (!call->generators || !call->generators[sizes[0]].loan)                                     \
        TRY(support->borrow(call, sizes[0]));                                                      \
    REQUIRE(call->generators && call->generators[sizes[0]].loan != &_Py_NoneStruct);               \
    struct Object *loan = call->generators[sizes[0]].loan;                                         \
    support->take_gil(call)

#define PYTHON_UNIFORM(name)                                                                       \
    double name = python_uniform(loan);                                                            \
    TRY(name < 0)

#define PYTHON_OPERAND(k) (*(double *)operands[k])

/* The result of `random()`, or -1 if that raised. */
static inline double python_uniform(struct Object *loan) {
    struct Object *random = PyList_GetItem(loan, LENT_RANDOM);
    struct Object *number = PyObject_CallFunctionObjArgs(random, (void *)0);
    double value = number ? PyFloat_AsDouble(number) : -1;
    Py_DecRef(number);
    return value;
}

static inline ROUTINE(python_random) {
    BEGIN_PYTHON_DRAW;
    PYTHON_UNIFORM(u);
    PYTHON_OPERAND(0) = u;
    return CALL_DONE;
}

static inline ROUTINE(python_expovariate) {
    REQUIRE(PYTHON_OPERAND(1) != 0);
    BEGIN_PYTHON_DRAW;
    PYTHON_UNIFORM(u);
    PYTHON_OPERAND(0) = -log(1 - u) / PYTHON_OPERAND(1);
    return CALL_DONE;
}

/* Box and Muller's method, which keeps the second number of each pair in an attribute. */
static inline ROUTINE(python_gauss) {
    BEGIN_PYTHON_DRAW;
    struct Object *attributes = PyList_GetItem(loan, LENT_ATTRIBUTES);
    struct Object *name = PyList_GetItem(loan, LENT_SPARE_NAME);
    struct Object *spare = PyDict_GetItem(attributes, name);
    REQUIRE(spare);
    double z;
    if (spare == &_Py_NoneStruct) {
        PYTHON_UNIFORM(turn);
        PYTHON_UNIFORM(u);
        double angle = turn * 6.283185307179586, radius = sqrt(-2 * log(1 - u));
        z = cos(angle) * radius;
        TRY(!(spare = PyFloat_FromDouble(sin(angle) * radius)));
        int failed = PyDict_SetItem(attributes, name, spare);
        Py_DecRef(spare);
        TRY(failed);
    } else {
        z = PyFloat_AsDouble(spare);
        TRY(PyErr_Occurred() || PyDict_SetItem(attributes, name, &_Py_NoneStruct));
    }
    PYTHON_OPERAND(0) = PYTHON_OPERAND(1) + ROUNDED(z * PYTHON_OPERAND(2));
    return CALL_DONE;
}

/* Kinderman and Monahan's ratio of uniforms. Operand 3 is its constant. */
static inline ROUTINE(python_normalvariate) {
    BEGIN_PYTHON_DRAW;
    for (;;) {
        PYTHON_UNIFORM(first);
        PYTHON_UNIFORM(second);
        double z = PYTHON_OPERAND(3) * (first - 0.5) / (1 - second);
        if (z * z / 4 > -log(1 - second)) continue;
        PYTHON_OPERAND(0) = PYTHON_OPERAND(1) + ROUNDED(z * PYTHON_OPERAND(2));
        return CALL_DONE;
    }
}

/* Draws an integer from sizes[1] to sizes[2], which is left out unless sizes[3]. */
static inline ROUTINE(python_integer) {
    Integer width, drawn;
    REQUIRE(!__builtin_sub_overflow(sizes[2], sizes[1], &width) && width < 1LL << 62);
    REQUIRE((width += sizes[3]) > 0);
    BEGIN_PYTHON_DRAW;
    struct Object *bits = PyLong_FromLong(64 - __builtin_clzll(width)); /* small, so never null */
    do {
        struct Object *number =
            PyObject_CallFunctionObjArgs(PyList_GetItem(loan, LENT_GETRANDBITS), bits, (void *)0);
        drawn = number ? PyLong_AsLongLong(number) : -1;
        Py_DecRef(number);
    } while (drawn >= width);
    Py_DecRef(bits);
    TRY(drawn < 0);
    *(Integer *)operands[0] = sizes[1] + drawn;
    return CALL_DONE;
}
