/* What the files of the ONNX Runtime adapter share. */
#ifndef TENSALLOC_ONNXRUNTIME_H
#define TENSALLOC_ONNXRUNTIME_H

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

/* Finds them in the library whose code holds `address`, for the method in `slot` of the class with
 * the mangled name `base`. Returns false unless that method is pure and the next is not, if nothing
 * overrides it, or if memory runs out. The result is never freed. */
bool find_overrides(struct overrides *found, const void *address, const char *base, size_t slot);

/* Sends their virtual calls to `replacement` or, with NULL, to themselves again. Other threads may
 * be making such calls. Returns false, and changes nothing, if the pages cannot be written. */
bool redirect_overrides(const struct overrides *overrides, void *replacement);

/* The function that was found in `vtable`, which must be one of theirs. */
void *original_override(const struct overrides *overrides, void **vtable);

#endif
