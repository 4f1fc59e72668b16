/* What all the module's functions and types have in common. */
#include "native.h"

static PyObject *exception_type(ta_error code) {
    switch (code) {
    case TA_ERROR_OUT_OF_MEMORY:
        return PyExc_MemoryError;
    case TA_ERROR_OVERFLOW:
    case TA_ERROR_INVALID_ARGUMENT:
    case TA_ERROR_BAD_FILE:
        return PyExc_ValueError;
    case TA_ERROR_IO:
        return PyExc_OSError;
    default:
        return PyExc_RuntimeError;
    }
}

PyObject *raise_last_error(void) {
    /* Unlike PyErr_SetString, this takes a message that quotes bytes which are not UTF-8. */
    return PyErr_Format(exception_type(ta_error_code()), "%s", ta_error_message());
}

void free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    freefunc free_memory = (freefunc)PyType_GetSlot(type, Py_tp_free);
    free_memory(self);
    Py_DECREF(type);
}
