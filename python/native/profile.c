/* _native.Profile owns a ta_profile. Making one begins a profile, read() loads a trace, and
 * follow() reads one that is still being written. */
#include "native.h"

#include "numpy_cache.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    PyObject base;
    ta_profile *profile;
    ta_trace_follower *follower; /* if there is one, it owns the profile */
    PyObject *followed_path;
} profile_object;

static ta_profile *profile_of(PyObject *self) { return ((profile_object *)self)->profile; }

/* Returns an object that owns `profile`. If that is NULL, raises the last tensalloc error. */
static PyObject *wrap_profile(PyTypeObject *type, ta_profile *profile) {
    if (!profile) {
        return raise_last_error();
    }
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (!self) {
        ta_profile_free(profile);
        return NULL;
    }
    ((profile_object *)self)->profile = profile;
    return self;
}

static PyObject *profile_new(PyTypeObject *type, PyObject *arguments,
                             PyObject *Py_UNUSED(keywords)) {
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    PyObject *trace_path;
    unsigned flags = 0;
    unsigned long long trace_limit = 0;
    if (!PyArg_ParseTuple(arguments, "Oi|IK", &trace_path, &options.rank, &flags, &trace_limit)) {
        return NULL;
    }
    options.trace_limit = trace_limit;
    options.flags = flags;
    if (trace_path != Py_None && !PyArg_Parse(trace_path, "y", &options.trace_path)) {
        return NULL;
    }
    if (flags & TA_PROFILE_IMPORTED) {
        return wrap_profile(type, ta_profile_begin(&options));
    }
    numpy_cache_empty();
    take_over_malloc_front();
    /* A report lists only devices with a profiled allocator, and "cpu" must be listed. */
    return shared_allocator() ? wrap_profile(type, ta_profile_begin(&options)) : NULL;
}

static PyObject *profile_read(PyObject *type, PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    ta_profile *profile = ta_trace_read(path);
    PyEval_RestoreThread(thread);
    return wrap_profile((PyTypeObject *)type, profile);
}

static PyObject *profile_follow(PyObject *type, PyObject *path) {
    const char *text;
    if (!PyArg_Parse(path, "y", &text)) {
        return NULL;
    }
    ta_trace_follower *follower = ta_trace_follow(text);
    PyObject *self = follower ? PyType_GenericAlloc((PyTypeObject *)type, 0) : raise_last_error();
    if (!self) {
        ta_trace_follower_free(follower);
        return NULL;
    }
    profile_object *object = (profile_object *)self;
    object->follower = follower;
    object->followed_path = Py_NewRef(path);
    /* Nothing changes a profile that is not the active one. */
    object->profile = (ta_profile *)ta_trace_follower_profile(follower);
    return self;
}

/* Gives the disk space of a file's first bytes back, where its file system can do that. */
static void discard_start(const char *path, uint64_t size) {
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file >= 0) {
        (void)!fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)size);
        close(file);
    }
}

static PyObject *profile_catch_up(PyObject *self, PyObject *discard) {
    const profile_object *object = (profile_object *)self;
    uint64_t done_bytes = 0;
    /* A long trace takes long, and `tensalloc top` answers keys meanwhile. */
    PyThreadState *thread = PyEval_SaveThread();
    ta_error status = ta_trace_catch_up(object->follower, &done_bytes);
    PyEval_RestoreThread(thread);
    if (status != TA_OK) {
        return raise_last_error();
    }
    if (discard == Py_True && done_bytes > 0) {
        discard_start(PyBytes_AsString(object->followed_path), done_bytes);
    }
    return PyLong_FromUnsignedLongLong(done_bytes);
}

static void profile_dealloc(PyObject *self) {
    profile_object *object = (profile_object *)self;
    if (object->follower) {
        ta_trace_follower_free(object->follower);
        Py_DECREF(object->followed_path);
    } else {
        ta_profile_free(object->profile);
    }
    free_instance(self);
}

static PyObject *profile_step(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    if (ta_profile_step(profile_of(self)) != TA_OK) {
        return raise_last_error();
    }
    Py_RETURN_NONE;
}

static PyObject *profile_end(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    ta_profile_end(profile_of(self));
    Py_RETURN_NONE;
}

static PyObject *profile_trace_problem(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    if (ta_profile_trace_status(profile_of(self)) == TA_OK) {
        Py_RETURN_NONE;
    }
    return PyUnicode_FromFormat("%s", ta_error_message());
}

static PyObject *take_report(char *report) {
    if (!report) {
        return raise_last_error();
    }
    PyObject *text = PyUnicode_DecodeUTF8(report, (Py_ssize_t)strlen(report), "replace");
    free(report);
    return text;
}

static PyObject *lay_out(PyObject *self, PyObject *arguments,
                         char *(*write)(const ta_profile *, size_t, size_t, ta_label)) {
    Py_ssize_t rows;
    Py_ssize_t width;
    int group_by;
    if (!PyArg_ParseTuple(arguments, "nni", &rows, &width, &group_by)) {
        return NULL;
    }
    return take_report(write(profile_of(self), (size_t)rows, (size_t)width, (ta_label)group_by));
}

static PyObject *profile_table(PyObject *self, PyObject *arguments) {
    return lay_out(self, arguments, ta_profile_table);
}

static PyObject *profile_summary(PyObject *self, PyObject *arguments) {
    return lay_out(self, arguments, ta_profile_summary);
}

static PyObject *profile_json(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    return take_report(ta_profile_json(profile_of(self)));
}

static PyObject *profile_csv(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    return take_report(ta_profile_csv(profile_of(self)));
}

static PyObject *profile_timeline(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    return take_report(ta_profile_timeline(profile_of(self)));
}

static PyObject *profile_current(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    return take_report(ta_trace_follower_json(((profile_object *)self)->follower));
}

static PyMethodDef methods[] = {
    {"read", profile_read, METH_VARARGS | METH_CLASS, NULL},
    {"follow", profile_follow, METH_O | METH_CLASS, NULL},
    {"catch_up", profile_catch_up, METH_O, NULL},
    {"current", profile_current, METH_NOARGS, NULL},
    {"trace_problem", profile_trace_problem, METH_NOARGS, NULL},
    {"step", profile_step, METH_NOARGS, NULL},
    {"end", profile_end, METH_NOARGS, NULL},
    {"table", profile_table, METH_VARARGS, NULL},
    {"summary", profile_summary, METH_VARARGS, NULL},
    {"json", profile_json, METH_NOARGS, NULL},
    {"csv", profile_csv, METH_NOARGS, NULL},
    {"timeline", profile_timeline, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, (void *)profile_new},
    {Py_tp_dealloc, (void *)profile_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec profile_spec = {
    .name = "tensalloc._native.Profile",
    .basicsize = sizeof(profile_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
