/* The few parts of Python's stable ABI and of NumPy 2's C API that call.c uses, declared here so
   that users need no development headers. OBJECT_BYTES is `object.__basicsize__`. */
#include <stddef.h>

typedef struct Object {
    char counts[OBJECT_BYTES - sizeof(void *)];
    struct Object *type;
} Object;

typedef struct {
    const char *name;
    Object *(*function)(Object *self, Object *const *arguments, ptrdiff_t count);
    int flags;
    const char *documentation;
} Method;
enum { METH_FASTCALL = 0x80 };

extern Object PyFloat_Type, PyLong_Type, PyTuple_Type, _Py_FalseStruct;
extern Object *PyExc_RuntimeError, *PyExc_TypeError, *PyExc_ValueError;
void Py_IncRef(Object *);
void Py_DecRef(Object *);
Object *PyBool_FromLong(long);
Object *PyCFunction_NewEx(Method *, Object *self, Object *module);
Object *PyCapsule_New(void *pointer, const char *name, void *destructor);
void *PyCapsule_GetContext(Object *);
void *PyCapsule_GetPointer(Object *, const char *name);
int PyCapsule_IsValid(Object *, const char *name);
int PyCapsule_SetContext(Object *, void *);
int PyCapsule_SetDestructor(Object *, void (*)(Object *));
int PyErr_CheckSignals(void);
void PyErr_Clear(void);
void PyErr_Fetch(Object **, Object **, Object **);
Object *PyErr_Format(Object *, const char *, ...);
Object *PyErr_NoMemory(void);
Object *PyErr_Occurred(void);
void PyErr_Restore(Object *, Object *, Object *);
void PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void);
double PyFloat_AsDouble(Object *);
long long PyLong_AsLongLongAndOverflow(Object *, int *overflowed);
void *PyLong_AsVoidPtr(Object *);
Object *PyObject_CallFunctionObjArgs(Object *, ...);
Object *PyObject_CallMethodObjArgs(Object *, Object *name, ...);
Object *PyObject_CallObject(Object *, Object *arguments);
void PyObject_GC_UnTrack(void *);
int PyObject_IsTrue(Object *);
Object *PySequence_Tuple(Object *);
Object *PyTuple_GetItem(Object *, ptrdiff_t);
Object *PyTuple_New(ptrdiff_t);
int PyTuple_SetItem(Object *, ptrdiff_t, Object *);
ptrdiff_t PyTuple_Size(Object *);
int PyType_IsSubtype(Object *, Object *);
Object *PyUnicode_InternFromString(const char *);

typedef struct {
    Object object;
    Object *scalar_type;
    char kind, code, byte_order, unused;
    int number;
    unsigned long long flags;
    ptrdiff_t item_bytes;
} Descriptor;

typedef struct {
    Object object;
    void *data;
    int rank;
    ptrdiff_t *shape, *strides;
    Object *base;
    Descriptor *descriptor;
    int flags;
} Array;
enum { C_CONTIGUOUS = 0x1, ALIGNED = 0x100, WRITEABLE = 0x400 };

typedef struct {
    Object object;
    char value[];
} Scalar;

typedef struct {
    char name[127];
    unsigned char version;
    struct {
        void *context;
        void *(*allocate)(void *, size_t bytes);
        void *(*allocate_zeros)(void *, size_t count, size_t item_bytes);
        void *(*resize)(void *, void *data, size_t bytes);
        void (*free)(void *, void *data, size_t bytes);
    };
} Allocator;

/* The two functions that make an array steal a reference to the descriptor. */
static void **numpy_api;
#define NUMPY(entry, Result, ...) ((Result(*)(__VA_ARGS__))numpy_api[entry])
#define PyArray_Type ((Object *)numpy_api[2])
#define PyArray_DescrFromType NUMPY(45, Descriptor *, int)
#define PyArray_Scalar NUMPY(60, Object *, const void *, Descriptor *, Object *)
#define PyArray_FromAny NUMPY(69, Array *, Object *, Descriptor *, int, int, int, Object *)
#define PyArray_NewFromDescr                                                                       \
    NUMPY(94, Array *, Object *, Descriptor *, int, const void *, void *, void *, int, Object *)
#define PyArray_Sort NUMPY(129, int, Array *, int, int)
#define PyArray_EquivTypes NUMPY(182, unsigned char, Descriptor *, Descriptor *)
#define PyDataMem_SetHandler NUMPY(304, Object *, Object *)
#define PyDataMem_GetHandler NUMPY(305, Object *, void)
#define PyDataMem_DefaultHandler (*(Object **)numpy_api[306])
