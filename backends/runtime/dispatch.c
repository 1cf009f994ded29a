/* Repeats a call that Python has already checked, without running any Python.

   A shortcut records the types, shapes, strides and overlaps of one call. Arguments that match one go straight to the
   kernel, and all others to the general path. Only CPython's stable ABI is used, so no Python headers are needed. */
#include "runtime.h"

#include <dlfcn.h>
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
    F(object *, PyCFunction_NewEx, (void *, object *, object *)) F(ptrdiff_t, PyDict_Size, (object *))            \
    F(int, PyDict_Next, (object *, ptrdiff_t *, object **, object **)) F(object *, PyTuple_New, (ptrdiff_t))      \
    F(ptrdiff_t, PyTuple_Size, (object *)) F(object *, PyTuple_GetItem, (object *, ptrdiff_t))                    \
    F(int, PyTuple_SetItem, (object *, ptrdiff_t, object *)) F(ptrdiff_t, PyList_Size, (object *))                \
    F(object *, PyList_GetItem, (object *, ptrdiff_t)) F(int, PyList_Append, (object *, object *))                \
    F(object *, PyObject_Call, (object *, object *, object *)) F(object *, PyObject_CallNoArgs, (object *))       \
    F(void *, PyEval_SaveThread, (void)) F(void, PyEval_RestoreThread, (void *)) F(void, PyErr_Clear, (void))     \
    F(int, PyGILState_Ensure, (void)) F(void, PyGILState_Release, (int))                                          \
    F(double, PyFloat_AsDouble, (object *)) F(long long, PyLong_AsLongLongAndOverflow, (object *, int *))         \
    F(void, Py_IncRef, (object *)) F(void, Py_DecRef, (object *))
#define DECLARE(result, name, parameters) static result(*name) parameters;
PYTHON_FUNCTIONS(DECLARE)

/* Python writes these as 64-bit words; see `dispatcher.py`. Each operand is followed by its shape and strides.
   One that is given as a Python number has its class in `number`, and in `low` and `high` the range of an integer. */
enum { MAX_OPERANDS = 32 };
typedef struct { int64_t inputs, results, has_out, returns_tuple, operands[]; } shortcut;
typedef struct { int64_t number, code, rank, low, high, same_as, axes[]; } operand;

static object *array_type, *tuple_type, *float_type, *out_name;

/* A number as the kernel reads it. Narrow integers are the first bytes of `whole`. */
typedef union { int64_t whole; float f32; double f64; } cell;

static int convert(const operand *e, object *number, cell *to) {
    int is_whole = number->type != float_type, overflow = 0;
    if ((intptr_t)number->type != e->number) return 0;
    if (is_whole) to->whole = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (e->code != 'f' && e->code != 'd') return !overflow && e->low <= to->whole && to->whole <= e->high;
    double real = is_whole ? (double)to->whole : PyFloat_AsDouble(number);
    if (e->code == 'd') to->f64 = real;
    else if (real > -3.4e38 && real < 3.4e38) to->f32 = (float)real;
    else return 0; /* the general path tells an infinity from an overflow */
    return !overflow;
}

/* Also notes the address of each operand, with numbers in `cells`. */
static int matches(const shortcut *shortcut, int count, object **given, int64_t *addresses, cell *cells) {
    const operand *expected[MAX_OPERANDS];
    const int64_t *next = shortcut->operands;
    for (int k = 0; k < count; k++) {
        const operand *e = expected[k] = (const operand *)next;
        next = e->axes + 2 * e->rank;
        if (e->number) {
            if (!convert(e, given[k], &cells[k])) return 0;
            addresses[k] = (intptr_t)&cells[k];
            continue;
        }
        const array *a = (const array *)given[k];
        int needs = k < shortcut->inputs ? ALIGNED : ALIGNED | WRITABLE;
        if (a->head.type != array_type || a->rank != e->rank || (a->flags & needs) != needs) return 0;
        if (a->dtype->code != e->code || (a->dtype->byte_order != '=' && a->dtype->byte_order != '|')) return 0;
        for (int axis = 0; axis < a->rank; axis++)
            if (a->shape[axis] != e->axes[axis] || a->strides[axis] != e->axes[a->rank + axis]) return 0;
        addresses[k] = (intptr_t)a->data;
        for (int j = 0; k >= shortcut->inputs && j < k; j++) {
            if (expected[j]->number) continue;
            int64_t gap = addresses[j] - addresses[k];
            int apart = gap + expected[j]->low >= e->high || gap + expected[j]->high <= e->low;
            if (e->same_as >> j & 1 ? gap != 0 : !apart) return 0;
        }
    }
    return 1;
}

/* `entry` is a tuple: the shortcut, the plan, then a function that allocates each result. NULL if anything fails. */
static object *follow(object *entry, const shortcut *shortcut, object **given, int64_t *addresses) {
    int64_t count = shortcut->inputs, total = count + shortcut->results;
    for (; count < total; count++) {
        if (shortcut->has_out) Py_IncRef(given[count]);
        else if (!(given[count] = PyObject_CallNoArgs(PyTuple_GetItem(entry, 2 + count - shortcut->inputs)))) break;
    }
    object *returned = NULL, **results = given + shortcut->inputs;
    if (count == total) {
        const tdsl_plan *plan = (const tdsl_plan *)PyBytes_AsString(PyTuple_GetItem(entry, 1));
        for (int64_t k = shortcut->inputs; k < total; k++) addresses[k] = (intptr_t)((array *)given[k])->data;
        void *thread = PyEval_SaveThread();
        int status = tdsl_launch(plan, addresses);
        PyEval_RestoreThread(thread);
        if (status == TDSL_DONE && !shortcut->returns_tuple) return results[0];
        if (status == TDSL_DONE) returned = PyTuple_New(shortcut->results);
    }
    for (int k = 0; k < count - shortcut->inputs; k++)
        returned ? (void)PyTuple_SetItem(returned, k, results[k]) : Py_DecRef(results[k]);
    return returned;
}

/* The arguments and then the arrays of `out=`. Returns how many, or -1 for a call that no shortcut can match. */
static int gather(object *args, int inputs, object *keywords, object **given) {
    object *name, *out = NULL;
    ptrdiff_t position = 0;
    if (keywords && PyDict_Next(keywords, &position, &name, &out) && (name != out_name || PyDict_Size(keywords) > 1))
        return -1;
    int several = out && out->type == tuple_type;
    ptrdiff_t count = inputs + (several ? PyTuple_Size(out) : out != NULL);
    if (count > MAX_OPERANDS || (several && count == inputs)) return -1;
    for (int k = 0; k < count; k++)
        given[k] = k < inputs ? PyTuple_GetItem(args, k) : several ? PyTuple_GetItem(out, k - inputs) : out;
    return (int)count;
}

/* `state` is a list: the general path, then the entries. */
static object *dispatch(object *state, object *args, object *keywords) {
    object *given[MAX_OPERANDS];
    int64_t addresses[MAX_OPERANDS];
    cell cells[MAX_OPERANDS];
    int inputs = (int)PyTuple_Size(args), count = gather(args, inputs, keywords, given);
    for (ptrdiff_t k = 1; count >= 0 && k < PyList_Size(state); k++) {
        object *entry = PyList_GetItem(state, k);
        const shortcut *s = (const shortcut *)PyBytes_AsString(PyTuple_GetItem(entry, 0));
        if (s->inputs != inputs || inputs + s->has_out * s->results != count) continue;
        if (!matches(s, count, given, addresses, cells)) continue;
        Py_IncRef(entry); /* another thread may drop it from the list while the kernel runs */
        object *returned = follow(entry, s, given, addresses);
        Py_DecRef(entry);
        if (returned) return returned;
        PyErr_Clear(); /* nothing was written, and the general path words the error */
        break;
    }
    return PyObject_Call(PyList_GetItem(state, 0), args, keywords);
}

static object *make_dispatcher(object *unused, object *state) {
    static struct { const char *name; void *function; int flags; const char *doc; } method = {
        "dispatch", (void *)dispatch, 3 /* METH_VARARGS | METH_KEYWORDS */, NULL};
    return PyCFunction_NewEx(&method, state, unused);
}

/* Appends `make_dispatcher` to `list`, unless this Python or NumPy is not laid out as expected. The sample is a
   writable array of floats with shape (2, 3). */
void tdsl_start_dispatch(object *list, array *sample, object *ndarray, object *tuple, object *real, object *out) {
    static struct { const char *name; void *function; int flags; const char *doc; } method = {
        "make_dispatcher", (void *)make_dispatcher, 8 /* METH_O */, NULL};
#define FIND(result, name, parameters) if (!(*(void **)&name = dlsym(RTLD_DEFAULT, #name))) return;
    PYTHON_FUNCTIONS(FIND)
    if (sample->head.type != ndarray || sample->rank != 2 || sample->shape[1] != 3 || sample->strides[0] != 12 ||
        sample->dtype->code != 'f' || !(sample->flags & WRITABLE))
        return;
    int gil = PyGILState_Ensure();
    array_type = ndarray, tuple_type = tuple, float_type = real, out_name = out;
    Py_IncRef(out);
    PyList_Append(list, PyCFunction_NewEx(&method, NULL, NULL));
    PyGILState_Release(gil);
}
