/* _native.BufferHandle: one reference to a ta_buffer, and the capsules of Python's DLPack. */
#include "native.h"

static const char VERSIONED[] = "dltensor_versioned";
static const char LEGACY[] = "dltensor";
enum { DL_CUDA_HOST = 3 }; /* DLPack's device types 1 to 3 are the CPU's and CUDA's */

typedef struct {
    PyObject base;
    ta_buffer *buffer;
} handle_object;

static ta_buffer *buffer_of(PyObject *self) { return ((handle_object *)self)->buffer; }

/* The last release runs another library's deleter, which may wait for the device or run Python. */
static void release(ta_buffer *buffer) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bool on_host = ta_buffer_describe(buffer)->kind == TA_MEMORY_HOST;
    PyThreadState *thread = on_host ? NULL : PyEval_SaveThread();
    ta_buffer_release(buffer);
    if (thread) {
        PyEval_RestoreThread(thread);
    }
    PyErr_Restore(type, value, traceback);
}

/* The DLPack protocol wants a BufferError for what cannot be exchanged. */
static PyObject *raise_buffer_error(void) {
    return ta_error_code() == TA_ERROR_UNSUPPORTED
               ? PyErr_Format(PyExc_BufferError, "%s", ta_error_message())
               : raise_last_error();
}

/* Returns an object that owns `buffer`. If that is NULL, raises the last tensalloc error. */
static PyObject *make_handle(PyTypeObject *type, ta_buffer *buffer) {
    if (!buffer) {
        return raise_buffer_error();
    }
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self) {
        ((handle_object *)self)->buffer = buffer;
    } else {
        release(buffer);
    }
    return self;
}

static void handle_dealloc(PyObject *self) {
    release(buffer_of(self));
    free_instance(self);
}

static PyObject *handle_new(PyTypeObject *type, PyObject *arguments,
                            PyObject *Py_UNUSED(keywords)) {
    int device, dtype;
    const char *name;
    PyObject *extents;
    if (!PyArg_ParseTuple(arguments, "iyiO!", &device, &name, &dtype, &PyTuple_Type, &extents)) {
        return NULL;
    }
    int64_t shape[TA_MAX_RANK];
    Py_ssize_t rank = PyTuple_Size(extents); /* ta_buffer_new refuses a rank that is too high */
    for (Py_ssize_t axis = 0; axis < rank && axis < TA_MAX_RANK; axis++) {
        shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(extents, axis));
        if (PyErr_Occurred()) {
            return NULL;
        }
    }
    ta_allocator *host = shared_allocator();
    if (!host) {
        return NULL;
    }
    ta_scope *scope = ta_scope_begin(name, TA_SCOPE_OP);
    const char *line = scope ? user_line() : NULL;
    if (line) {
        ta_scope_label(scope, TA_LABEL_LINE, line);
    }
    PyThreadState *thread = PyEval_SaveThread();
    ta_allocator *allocator = device < 0 ? host : device_allocator(device);
    ta_buffer *buffer =
        allocator ? ta_buffer_new(allocator, scope ? NULL : name, dtype, shape, (size_t)rank)
                  : NULL;
    PyEval_RestoreThread(thread);
    ta_scope_end(scope);
    return make_handle(type, buffer);
}

static PyObject *handle_copy(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    const ta_buffer_info *info = ta_buffer_describe(buffer_of(self));
    if (info->kind != TA_MEMORY_HOST) {
        return PyErr_Format(PyExc_BufferError, "only a buffer on the CPU can be copied");
    }
    ta_allocator *host = shared_allocator();
    return host ? make_handle(Py_TYPE(self), ta_buffer_copy(host, NULL, info->dtype, info->shape,
                                                            info->rank, info->data, info->size))
                : NULL;
}

/* Takes the tensor out of a capsule, and renames the capsule to mark it as used, as DLPack asks.
 * Returns NULL if it was used already, or if the tensor cannot become a buffer. */
static ta_buffer *take_tensor(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, VERSIONED)) {
        void *tensor = PyCapsule_GetPointer(capsule, VERSIONED);
        PyCapsule_SetName(capsule, "used_dltensor_versioned");
        return ta_buffer_from_dlpack(tensor);
    }
    if (PyCapsule_IsValid(capsule, LEGACY)) {
        void *tensor = PyCapsule_GetPointer(capsule, LEGACY);
        PyCapsule_SetName(capsule, "used_dltensor");
        return ta_buffer_from_dlpack_legacy(tensor);
    }
    return NULL;
}

static PyObject *handle_from_capsule(PyObject *type, PyObject *capsule) {
    if (!PyCapsule_CheckExact(capsule)) {
        return PyErr_Format(PyExc_TypeError,
                            "%R has no __dlpack__ method and is not a DLPack capsule",
                            Py_TYPE(capsule));
    }
    if (!PyCapsule_IsValid(capsule, VERSIONED) && !PyCapsule_IsValid(capsule, LEGACY)) {
        return PyErr_Format(PyExc_ValueError, "%R is not a DLPack capsule, or has been used",
                            capsule);
    }
    ta_buffer *buffer = take_tensor(capsule);
    /* The C library imports more devices than a Buffer can name or order streams on. */
    int device_type = buffer ? ta_buffer_describe(buffer)->device_type : 0;
    if (device_type > DL_CUDA_HOST) {
        release(buffer);
        return PyErr_Format(PyExc_BufferError, "DLPack device type %d is neither the CPU nor CUDA",
                            device_type);
    }
    return make_handle((PyTypeObject *)type, buffer);
}

static void destroy_capsule(PyObject *capsule) {
    ta_buffer *unused = take_tensor(capsule);
    if (unused) {
        release(unused);
    }
}

/* How DLManagedTensorVersioned begins in DLPack 1.x. */
struct versioned_head {
    uint32_t major, minor;
    void *context, *deleter;
    uint64_t flags;
};
enum { IS_COPIED = 1 << 1 };

static PyObject *handle_to_capsule(PyObject *self, PyObject *arguments) {
    int versioned, is_copy;
    if (!PyArg_ParseTuple(arguments, "pp", &versioned, &is_copy)) {
        return NULL;
    }
    void *tensor = versioned ? (void *)ta_buffer_to_dlpack(buffer_of(self))
                             : (void *)ta_buffer_to_dlpack_legacy(buffer_of(self));
    if (!tensor) {
        return raise_buffer_error();
    }
    if (versioned && is_copy) {
        ((struct versioned_head *)tensor)->flags |= IS_COPIED;
    }
    PyObject *capsule = PyCapsule_New(tensor, versioned ? VERSIONED : LEGACY, destroy_capsule);
    if (!capsule) {
        release(versioned ? ta_buffer_from_dlpack(tensor) : ta_buffer_from_dlpack_legacy(tensor));
    }
    return capsule;
}

static PyObject *handle_record_stream(PyObject *self, PyObject *handle) {
    ta_stream stream = PyLong_AsVoidPtr(handle);
    if (PyErr_Occurred()) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    ta_error error = ta_buffer_record_stream(buffer_of(self), stream);
    PyEval_RestoreThread(thread);
    return error ? raise_last_error() : Py_NewRef(Py_None);
}

static PyObject *handle_describe(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    const ta_buffer_info *info = ta_buffer_describe(buffer_of(self));
    PyObject *shape = PyTuple_New((Py_ssize_t)info->rank);
    for (size_t axis = 0; shape && axis < info->rank; axis++) {
        PyObject *extent = PyLong_FromLongLong(info->shape[axis]);
        if (!extent || PyTuple_SetItem(shape, (Py_ssize_t)axis, extent) < 0) {
            Py_CLEAR(shape);
        }
    }
    return Py_BuildValue("NnNiii", PyLong_FromVoidPtr(info->data), (Py_ssize_t)info->size, shape,
                         (int)info->dtype, (int)info->kind, info->device);
}

static PyMethodDef methods[] = {
    {"from_capsule", handle_from_capsule, METH_O | METH_CLASS, NULL},
    {"to_capsule", handle_to_capsule, METH_VARARGS, NULL},
    {"copy", handle_copy, METH_NOARGS, NULL},
    {"record_stream", handle_record_stream, METH_O, NULL},
    {"describe", handle_describe, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, (void *)handle_new},
    {Py_tp_dealloc, (void *)handle_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec buffer_spec = {
    .name = "tensalloc._native.BufferHandle",
    .basicsize = sizeof(handle_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
