/* tensalloc._native: the C API as Python objects. _native.pyi describes the module.
 * The GIL guards all state here, unless a comment says otherwise. */
#ifndef TENSALLOC_NATIVE_H
#define TENSALLOC_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <tensalloc/tensalloc.h>

/* Raises this thread's last tensalloc error as a Python exception, and returns NULL. */
PyObject *raise_last_error(void);

/* The last step of a tp_dealloc. */
void free_instance(PyObject *self);

/* The host allocator that all adapters share, made at the first call and never released. That call
 * fixes its layers. Raises and returns NULL if a TENSALLOC_* variable is bad, as the next two do.
 */
ta_allocator *shared_allocator(void);
/* The pool at the bottom of it. */
ta_allocator *host_pool(void);
/* The shared allocator if it has been made, and the pool until then. */
ta_allocator *host_allocator(void);

/* As layers_over, with a guard that reports to standard error. For one call only. */
ta_allocator *guarded_layers_over(ta_allocator *pool);

/* These three need no GIL. */

/* The profiled wrapper and the limit over `base`. NULL, with the error set, on failure. */
ta_allocator *layers_over(ta_allocator *base);
/* Gives them the limit that is now configured. */
void layers_update_limit(ta_allocator *layers);
/* Visits the device allocators that adapters have used. */
void for_each_device(void (*visit)(ta_allocator *));

/* The allocator that all adapters share on a device, or NULL with the error set. Needs no GIL. */
ta_allocator *device_allocator(int device);

/* A reference to `base` or, if TENSALLOC_LOG is set, to a log over it. NULL, with the error set, on
 * failure. Needs no GIL. */
ta_allocator *logged_if_asked(ta_allocator *base);

/* "file.py:12": where this thread is in the user's code, which is its innermost frame outside
 * installed packages and the standard library; or NULL. The text lives as long as the process.
 * It needs no GIL, takes no lock, runs no Python and never calls malloc, so malloc may call it. */
const char *user_line(void);

/* Lets stack.c read this interpreter's frames, if their layout passes a check against the public
 * API. A layout that fails is no error. Returns -1 if an exception such as Ctrl-C interrupts it. */
int find_frame_layout(void);

extern PyMethodDef guard_functions[];
extern PyMethodDef layers_functions[];
extern PyMethodDef host_functions[];
extern PyMethodDef line_functions[];
extern PyMethodDef model_functions[];
extern PyMethodDef report_functions[];
extern PyMethodDef device_functions[];
extern PyMethodDef numpy_functions[];
extern PyMethodDef onnxruntime_functions[];
extern PyType_Spec block_spec;
extern PyType_Spec buffer_spec;
extern PyType_Spec device_buffer_spec;
extern PyType_Spec profile_spec;
extern PyType_Spec scope_spec;

#endif
