/* What the files of the ONNX Runtime adapter share. */
#ifndef PYTHON_NATIVE_ONNXRUNTIME_H
#define PYTHON_NATIVE_ONNXRUNTIME_H

#include "onnxruntime_abi.h"

#include <stdbool.h>

/* ---- onnxruntime_nodes.c ---- */

/* Starts or stops opening an op scope around each node that the runtime runs, on any thread.
 * Returns NULL, or why nodes get no scopes. Calls must not overlap, and runs may be under way. */
const char *set_node_scopes(const struct ort_api_base *runtime, bool wanted);

/* ---- onnxruntime_vtables.c ---- */

struct virtual_method {
    void **vtable; /* as an object points to it */
    void *function;
};

/* Every implementation of one virtual method in a library. */
struct overrides {
    struct virtual_method *methods; /* sorted by vtable */
    size_t count;
    size_t slot;
    char *pages; /* the read-only ones that hold the vtables */
    size_t pages_size;
};

/* Finds the overrides of the method in `slot` of the class with the mangled name `base`, in the
 * library whose code holds `address`. The result is never freed.
 *
 * To catch a change in the order of the methods, it requires that the one in `slot` is pure and the
 * next is not. It returns false if that fails, if there is no override, or if memory runs out. */
bool find_overrides(struct overrides *found, const void *address, const char *base, size_t slot);

/* Puts `replacement` in each of the vtables or, if it is NULL, restores the original functions.
 * Other threads may be calling them. Returns false, and changes nothing, if the pages cannot be
 * written. */
bool redirect_overrides(const struct overrides *overrides, void *replacement);

/* Returns the original function of `vtable`, which must be one of those that were found. */
void *original_override(const struct overrides *overrides, void **vtable);

#endif
