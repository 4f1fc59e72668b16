/* What the command needs for its reports, besides a Profile. */
#include "native.h"

#include <unistd.h>

static PyObject *format_size(PyObject *Py_UNUSED(module), PyObject *number) {
    size_t size = PyLong_AsSize_t(number);
    return PyErr_Occurred() ? NULL : PyUnicode_FromString(ta_format_size(size).text);
}

/* Converts the trace at `path` to the buffer list of `device` or, if that is NULL, to Perfetto's
 * JSON. The descriptor stays open. */
static PyObject *convert(const char *path, int descriptor, const char *device) {
    int copy = dup(descriptor);
    FILE *out = copy < 0 ? NULL : fdopen(copy, "w");
    if (!out) {
        PyErr_SetFromErrno(PyExc_OSError);
        if (copy >= 0) {
            close(copy);
        }
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    ta_error status =
        device ? ta_trace_write_buffer_list(path, device, out) : ta_trace_write_perfetto(path, out);
    (void)fclose(out); /* it has been flushed */
    PyEval_RestoreThread(thread);
    return status == TA_OK ? Py_NewRef(Py_None) : raise_last_error();
}

static PyObject *write_perfetto(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    int out;
    return PyArg_ParseTuple(arguments, "yi", &path, &out) ? convert(path, out, NULL) : NULL;
}

static PyObject *write_buffer_list(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    int out;
    const char *device;
    return PyArg_ParseTuple(arguments, "yiy", &path, &out, &device) ? convert(path, out, device)
                                                                    : NULL;
}

PyMethodDef report_functions[] = {
    {"format_size", format_size, METH_O, NULL},
    {"write_perfetto", write_perfetto, METH_VARARGS, NULL},
    {"write_buffer_list", write_buffer_list, METH_VARARGS, NULL},
    {0},
};
