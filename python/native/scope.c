/* _native.OpenScopes: the base of tensalloc.scope. It holds the ta_scope handles of one object,
 * which may be entered many times over, on many threads. This is in C because a call here is
 * atomic: no other thread, signal handler or finaliser runs between leaving a `with` block, finding
 * its handle and ending it. */
#include "native.h"

#include <pthread.h>

typedef struct entry {
    struct entry *older;
    pthread_t thread;
    ta_scope *scope; /* NULL if no profile was active; __exit__ still needs an entry */
} entry;

typedef struct {
    PyObject base;
    entry *newest;
} scopes_object;

static void end_entry(entry **link) {
    entry *ended = *link;
    *link = ended->older;
    ta_scope_end(ended->scope);
    PyMem_Free(ended);
}

/* This thread's newest entry. A generator that was resumed on another thread has none there, and
 * gets the newest of all. */
static entry **entry_to_end(scopes_object *scopes) {
    for (entry **link = &scopes->newest; *link; link = &(*link)->older) {
        if (pthread_equal((*link)->thread, pthread_self())) {
            return link;
        }
    }
    return &scopes->newest;
}

static PyObject *scopes_begin(PyObject *self, PyObject *name) {
    scopes_object *scopes = (scopes_object *)self;
    const char *text = PyBytes_AsString(name);
    if (!text) {
        return NULL;
    }
    entry *begun = PyMem_Malloc(sizeof *begun);
    if (!begun) {
        return PyErr_NoMemory();
    }
    *begun = (entry){scopes->newest, pthread_self(), ta_scope_begin(text, TA_SCOPE_USER)};
    scopes->newest = begun;
    Py_RETURN_NONE;
}

static PyObject *scopes_end(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    entry **link = entry_to_end((scopes_object *)self);
    if (!*link) {
        return PyErr_Format(PyExc_RuntimeError, "this scope was left without being entered");
    }
    end_entry(link);
    Py_RETURN_NONE;
}

static void scopes_dealloc(PyObject *self) {
    scopes_object *scopes = (scopes_object *)self;
    while (scopes->newest) {
        end_entry(&scopes->newest);
    }
    free_instance(self);
}

static PyMethodDef methods[] = {
    {"_begin", scopes_begin, METH_O, NULL},
    {"__exit__", scopes_end, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, (void *)scopes_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec scope_spec = {
    .name = "tensalloc._native.OpenScopes",
    .basicsize = sizeof(scopes_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = slots,
};
