/* The shared host allocator's statistics and options. */
#include "native.h"

#include "numpy_cache.h"

static PyObject *stats(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    ta_allocator *allocator = host_allocator();
    if (!allocator) {
        return NULL;
    }
    numpy_cache_empty();
    ta_stats result = {.struct_size = sizeof result};
    if (ta_get_stats(allocator, &result) != TA_OK) {
        return raise_last_error();
    }
    return Py_BuildValue("KKK", (unsigned long long)result.live_bytes,
                         (unsigned long long)result.idle_bytes,
                         (unsigned long long)result.reserved_bytes);
}

static PyObject *trim(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    ta_allocator *allocator = host_allocator();
    if (!allocator) {
        return NULL;
    }
    numpy_cache_empty();
    /* Giving back gigabytes takes long enough for other threads to notice. */
    ta_retain(allocator);
    PyThreadState *thread = PyEval_SaveThread();
    ta_trim(allocator);
    ta_release(allocator);
    for_each_device(ta_trim);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *get_options(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    ta_allocator *pool = host_pool();
    if (!pool) {
        return NULL;
    }
    ta_pool_options options = TA_POOL_OPTIONS_INIT;
    if (ta_pool_get_options(pool, &options) != TA_OK) {
        return raise_last_error();
    }
    return Py_BuildValue("dKi", options.decay_seconds, (unsigned long long)options.max_idle_bytes,
                         (int)options.huge_pages);
}

static PyObject *set_options(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ta_pool_options options = TA_POOL_OPTIONS_INIT;
    unsigned long long max_idle_bytes;
    int huge_pages;
    if (!PyArg_ParseTuple(arguments, "dKi", &options.decay_seconds, &max_idle_bytes, &huge_pages)) {
        return NULL;
    }
    options.max_idle_bytes = max_idle_bytes;
    options.huge_pages = (ta_huge_pages)huge_pages;
    ta_allocator *pool = host_pool();
    if (!pool) {
        return NULL;
    }
    if (ta_pool_set_options(pool, &options) != TA_OK) {
        return raise_last_error();
    }
    Py_RETURN_NONE;
}

static PyObject *parse_size(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *text;
    size_t bytes;
    if (!PyArg_ParseTuple(arguments, "s", &text)) {
        return NULL;
    }
    return ta_parse_size(text, &bytes) == TA_OK ? PyLong_FromSize_t(bytes) : raise_last_error();
}

static PyObject *describe_numa(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    char *text = ta_numa_describe();
    PyObject *result = text ? PyUnicode_FromString(text) : raise_last_error();
    free(text);
    return result;
}

static PyObject *try_numa(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    ta_allocator *pool = ta_numa_new("interleave", NULL);
    if (!pool) {
        return raise_last_error();
    }
    ta_release(pool);
    Py_RETURN_NONE;
}

PyMethodDef host_functions[] = {
    {"describe_numa", describe_numa, METH_NOARGS, NULL},
    {"try_numa", try_numa, METH_NOARGS, NULL},
    {"stats", stats, METH_NOARGS, NULL},
    {"trim", trim, METH_NOARGS, NULL},
    {"get_options", get_options, METH_NOARGS, NULL},
    {"set_options", set_options, METH_VARARGS, NULL},
    {"parse_size", parse_size, METH_VARARGS, NULL},
    {0},
};
