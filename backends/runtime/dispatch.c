/* Repeats a call that Python has already checked, without running any Python.

   A shortcut records the keywords, types, shapes, strides and overlaps of one call. Arguments that match one go straight
   to the kernel, and all others to the general path.
   Only CPython's stable ABI is used, so no Python headers are needed. */
#include "runtime.h"
#include "system.h"

#include <float.h>
#include <stddef.h>

typedef struct object { ptrdiff_t references; struct object *type; } object;

/* How NumPy's arrays and dtypes start, which is part of its C ABI. */
typedef struct { object head; object *scalar; char kind, code, byte_order; } dtype;
typedef struct {
    object head;
    char *data;
    int rank;
    ptrdiff_t *shape, *strides;
    object *base;
    dtype *dtype;
    int flags;
} array;
enum { ALIGNED = 0x100, WRITABLE = 0x400 };

#define PYTHON_FUNCTIONS(F)                                                                                       \
    F(char *, PyBytes_AsString, (object *))                                                                       \
    F(object *, PyCFunction_NewEx, (void *, object *, object *)) F(object *, PyLong_FromVoidPtr, (void *))        \
    F(int, PyDict_Next, (object *, ptrdiff_t *, object **, object **)) F(object *, PyTuple_New, (ptrdiff_t))      \
    F(ptrdiff_t, PyTuple_Size, (object *)) F(object *, PyTuple_GetItem, (object *, ptrdiff_t))                    \
    F(int, PyTuple_SetItem, (object *, ptrdiff_t, object *)) F(ptrdiff_t, PyList_Size, (object *))                \
    F(object *, PyList_GetItem, (object *, ptrdiff_t)) F(int, PyList_Append, (object *, object *))                \
    F(object *, PyObject_Call, (object *, object *, object *)) F(object *, PyObject_CallNoArgs, (object *))       \
    F(void *, PyEval_SaveThread, (void)) F(void, PyEval_RestoreThread, (void *)) F(void, PyErr_Clear, (void))     \
    F(int, PyGILState_Ensure, (void)) F(void, PyGILState_Release, (int))                                          \
    F(double, PyFloat_AsDouble, (object *)) F(long long, PyLong_AsLongLongAndOverflow, (object *, int *))         \
    F(object *, PyLong_FromLong, (long)) F(void, Py_IncRef, (object *)) F(void, Py_DecRef, (object *))
#define DECLARE(result, name, parameters) static result(*name) parameters;
PYTHON_FUNCTIONS(DECLARE)

/* Python writes these as 64-bit words; see `dispatcher.py`. A shortcut ends with the address of each input that no
   argument fills, and then an `expected` for each argument and for each array of `out=`. */
enum { MAX_VALUES = 32 };
typedef struct { int64_t arguments, inputs, results, has_out, returns_tuple, addresses[]; } shortcut;

/* An ARRAY is followed by its shape and strides. Its bytes lie from `low` to `high`, and `same_as` has a bit for each
   earlier array that starts where it does. A NUMBER has its class in `identity`, and the range of an integer in `low`
   and `high`. A FIXED value fills no slot, and must be the very object `identity`. */
enum { ARRAY, NUMBER, FIXED };
typedef struct { int64_t keyword, slot, same_as, kind, identity, code, rank, low, high, axes[]; } expected;

/* The arguments of one call, and then the arrays of its `out=`. */
typedef struct {
    int arguments, count;
    object *keywords[MAX_VALUES], *values[MAX_VALUES];
} call;

static object *array_type, *tuple_type, *float_type, *out_name;

/* A number as the kernel reads it. Narrow integers are the first bytes of `whole`. */
typedef union { int64_t whole; float f32; double f64; } cell;

static int convert(const expected *e, object *number, cell *to) {
    int is_whole = number->type != float_type, overflow = 0;
    if ((intptr_t)number->type != e->identity) return 0;
    if (is_whole) to->whole = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (e->code != 'f' && e->code != 'd') return !overflow && e->low <= to->whole && to->whole <= e->high;
    double real = is_whole ? (double)to->whole : PyFloat_AsDouble(number);
    double size = real < 0 ? -real : real;
    if (e->code == 'd') to->f64 = real;
    else if (size == 0 || (size >= FLT_MIN && size < 3.4e38)) to->f32 = (float)real;
    else return 0; /* the general path tells an infinity from an overflow, and never flushes a subnormal */
    return !overflow;
}

static int is_like(const expected *e, const array *a, int needs) {
    if (a->head.type != array_type || a->rank != e->rank || (a->flags & needs) != needs) return 0;
    if (a->dtype->code != e->code || (a->dtype->byte_order != '=' && a->dtype->byte_order != '|')) return 0;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] != e->axes[axis] || a->strides[axis] != e->axes[a->rank + axis]) return 0;
    return 1;
}

/* Also notes the address of each operand, with numbers in `cells`. */
static int matches(const shortcut *s, const call *c, int64_t *addresses, cell *cells) {
    if (s->arguments != c->arguments || s->arguments + s->has_out * s->results != c->count) return 0;
    for (int slot = 0; slot < s->inputs; slot++) addresses[slot] = s->addresses[slot];
    const expected *earlier[MAX_VALUES];
    const int64_t *next = s->addresses + s->inputs;
    for (int k = 0; k < c->count; k++) {
        const expected *e = earlier[k] = (const expected *)next;
        next = e->axes + 2 * e->rank;
        if ((intptr_t)c->keywords[k] != e->keyword) return 0;
        if (e->kind == FIXED) {
            if ((intptr_t)c->values[k] != e->identity) return 0;
        } else if (e->kind == NUMBER) {
            if (!convert(e, c->values[k], &cells[k])) return 0;
            addresses[e->slot] = (intptr_t)&cells[k];
        } else {
            const array *a = (const array *)c->values[k];
            if (!is_like(e, a, k < c->arguments ? ALIGNED : ALIGNED | WRITABLE)) return 0;
            addresses[e->slot] = (intptr_t)a->data;
        }
        for (int j = 0; k >= c->arguments && j < k; j++) {
            if (earlier[j]->kind != ARRAY) continue;
            int64_t gap = addresses[earlier[j]->slot] - addresses[e->slot];
            int apart = gap + earlier[j]->low >= e->high || gap + earlier[j]->high <= e->low;
            if (e->same_as >> j & 1 ? gap != 0 : !apart) return 0;
        }
    }
    return 1;
}

static int launch_without_gil(object *plan_bytes, const int64_t *addresses) {
    const tdsl_plan *plan = (const tdsl_plan *)PyBytes_AsString(plan_bytes);
    void *thread = PyEval_SaveThread();
    int status = tdsl_launch(plan, addresses);
    PyEval_RestoreThread(thread);
    return status;
}

/* `entry` is a tuple: the shortcut, the plan, then a function that allocates each result. NULL if anything fails. */
static object *follow(object *entry, const shortcut *s, const call *c, int64_t *addresses) {
    object *returned = NULL, *results[MAX_VALUES];
    int count = 0;
    for (; count < s->results; count++) {
        if (s->has_out) Py_IncRef(results[count] = c->values[c->arguments + count]);
        else if (!(results[count] = PyObject_CallNoArgs(PyTuple_GetItem(entry, 2 + count)))) break;
        addresses[s->inputs + count] = (intptr_t)((array *)results[count])->data;
    }
    if (count == s->results) {
        int status = launch_without_gil(PyTuple_GetItem(entry, 1), addresses);
        if (status == TDSL_DONE && !s->returns_tuple) return results[0];
        if (status == TDSL_DONE) returned = PyTuple_New(s->results);
    }
    for (int k = 0; k < count; k++) returned ? (void)PyTuple_SetItem(returned, k, results[k]) : Py_DecRef(results[k]);
    return returned;
}

static int append(call *c, object *keyword, object *value) {
    if (c->count == MAX_VALUES) return 0;
    c->keywords[c->count] = keyword, c->values[c->count++] = value;
    return 1;
}

/* False for a call that no shortcut can match. */
static int gather(object *args, object *keywords, call *c) {
    object *name, *value, *out = NULL;
    c->count = 0;
    for (ptrdiff_t k = 0, count = PyTuple_Size(args); k < count; k++)
        if (!append(c, NULL, PyTuple_GetItem(args, k))) return 0;
    for (ptrdiff_t position = 0; keywords && PyDict_Next(keywords, &position, &name, &value);) {
        if (name == out_name) out = value;
        else if (!append(c, name, value)) return 0;
    }
    c->arguments = c->count;
    if (!out || out->type != tuple_type) return !out || append(c, NULL, out);
    for (ptrdiff_t k = 0; k < PyTuple_Size(out); k++)
        if (!append(c, NULL, PyTuple_GetItem(out, k))) return 0;
    return c->count > c->arguments;
}

/* `state` is a list: the general path, then the entries. */
static object *dispatch(object *state, object *args, object *keywords) {
    call c;
    int64_t addresses[MAX_VALUES];
    cell cells[MAX_VALUES];
    int may_match = gather(args, keywords, &c);
    for (ptrdiff_t k = 1; may_match && k < PyList_Size(state); k++) {
        object *entry = PyList_GetItem(state, k);
        const shortcut *s = (const shortcut *)PyBytes_AsString(PyTuple_GetItem(entry, 0));
        if (!matches(s, &c, addresses, cells)) continue;
        Py_IncRef(entry); /* another thread may drop it from the list while the kernel runs */
        object *returned = follow(entry, s, &c, addresses);
        Py_DecRef(entry);
        if (returned) return returned;
        PyErr_Clear(); /* nothing was written, and the general path words the error */
        break;
    }
    return PyObject_Call(PyList_GetItem(state, 0), args, keywords);
}

typedef struct { const char *name; void *function; int flags; const char *doc; } method;
enum { BY_POSITION = 1, ANY_ARGUMENTS = 3, ONE_ARGUMENT = 8 }; /* METH_VARARGS, that with METH_KEYWORDS, and METH_O */

static object *make_dispatch(object *unused, object *state) {
    static method definition = {"dispatch", (void *)dispatch, ANY_ARGUMENTS, NULL};
    return PyCFunction_NewEx(&definition, state, unused);
}

/* Of a NumPy array's first element. */
static object *address_of(object *unused, object *ndarray) {
    (void)unused;
    return PyLong_FromVoidPtr(((array *)ndarray)->data);
}

/* Takes a plan and then a NumPy array for each operand, and returns the status. */
static object *launch(object *unused, object *args) {
    (void)unused;
    ptrdiff_t count = PyTuple_Size(args) - 1;
    int64_t addresses[count];
    for (ptrdiff_t k = 0; k < count; k++) addresses[k] = (intptr_t)((array *)PyTuple_GetItem(args, 1 + k))->data;
    return PyLong_FromLong(launch_without_gil(PyTuple_GetItem(args, 0), addresses));
}

/* Appends the three functions above to `list`, unless this Python or NumPy is not laid out as expected. The sample is a
   writable array of floats with shape (2, 3). */
void tdsl_start_dispatch(object *list, array *sample, object *ndarray, object *tuple, object *real, object *out) {
    static method definitions[] = {{"make_dispatch", (void *)make_dispatch, ONE_ARGUMENT, NULL},
                                   {"address_of", (void *)address_of, ONE_ARGUMENT, NULL},
                                   {"launch", (void *)launch, BY_POSITION, NULL}};
#define FIND(result, name, parameters) if (!(*(void **)&name = find_symbol(#name))) return;
    PYTHON_FUNCTIONS(FIND)
    if (sample->head.type != ndarray || sample->rank != 2 || sample->shape[1] != 3 || sample->strides[0] != 12 ||
        sample->dtype->code != 'f' || !(sample->flags & WRITABLE))
        return;
    int gil = PyGILState_Ensure();
    array_type = ndarray, tuple_type = tuple, float_type = real, out_name = out;
    Py_IncRef(out);
    for (int k = 0; k < 3; k++) PyList_Append(list, PyCFunction_NewEx(&definitions[k], NULL, NULL));
    PyGILState_Release(gil);
}
