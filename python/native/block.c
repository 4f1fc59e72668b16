/* _native.Block: a base for a context manager whose end must not be skipped. CPython runs a signal
 * handler as any Python function starts, so Ctrl-C can stop an __exit__ that is written in Python
 * before its first line. This __exit__ calls the subclass's _end(), and calls it a second time if
 * the first call raises. */
#include "native.h"

static PyObject *block_exit(PyObject *self, PyObject *Py_UNUSED(exception)) {
    PyObject *result = PyObject_CallMethod(self, "_end", NULL);
    if (!result) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(PyObject_CallMethod(self, "_end", NULL));
        PyErr_Restore(type, value, traceback);
    }
    return result;
}

PyType_Spec block_spec = {
    .name = "tensalloc._native.Block",
    .basicsize = sizeof(PyObject),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots =
        (PyType_Slot[]){
            {Py_tp_methods, (PyMethodDef[]){{"__exit__", block_exit, METH_VARARGS, NULL}, {0}}},
            {0},
        },
};
