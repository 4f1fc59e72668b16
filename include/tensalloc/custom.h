/* Writing an allocator: a base that gets memory from somewhere, or a wrapper over an upstream. */
#ifndef TENSALLOC_CUSTOM_H
#define TENSALLOC_CUSTOM_H

#include <tensalloc/allocator.h>

/* Zero the struct, set `struct_size` and fill in what you have: only `name`, `allocate` and
 * `deallocate` are required. Each function gets the context given to ta_allocator_new. It may be
 * called on any thread, several at once, and the library holds none of its locks meanwhile. */
typedef struct ta_allocator_spec {
    size_t struct_size;
    const char *name; /* copied */

    /* A wrapper names its upstream, which is then retained, trimmed after `trim` and released
     * after `destroy`. The wrapper takes its kind, device and device type from it. */
    ta_allocator *upstream;
    ta_memory_kind kind;
    int device;             /* read only with TA_MEMORY_DEVICE */
    bool discardable_pages; /* promises TA_CAN_DISCARD_PAGES */

    /* `size` is from 1 to PTRDIFF_MAX. `alignment` is a power of two, at least the default.
     * Return NULL to fail; without a ta_set_error, the failure reads as exhaustion. */
    void *(*allocate)(void *context, size_t size, size_t alignment, ta_stream stream);
    /* `ptr`, here and below, is never NULL. */
    void (*deallocate)(void *context, void *ptr, ta_stream stream);
    /* Having this declares that the allocator honours streams. A wrapper with neither this nor
     * `forwards_pointers` is refused an upstream that has streams or device memory. */
    ta_error (*record_stream)(void *context, void *ptr, ta_stream stream);
    /* For ta_calloc. Without it, host memory comes from `allocate` and is cleared with memset, and
     * device memory is refused. A wrapper can pass the call on to ta_calloc. */
    void *(*allocate_zeroed)(void *context, size_t size, size_t alignment);

    size_t (*requested_size)(void *context, const void *ptr);
    size_t (*allocated_size)(void *context, const void *ptr);
    bool (*owns)(void *context, const void *ptr); /* must be safe on any address */
    /* Fills in what it knows of a zeroed struct. A wrapper without it gives its upstream's. */
    void (*stats)(void *context, ta_stats *stats);

    void (*trim)(void *context);
    void (*destroy)(void *context); /* at the last release */

    /* For ta_realloc: gives a live buffer another size, in place or at another address, and keeps
     * the contents that fit. The result must have `alignment`. Return NULL, with the buffer as it
     * was, to have it copied instead: that calls `allocate` and then `deallocate`, and is also what
     * happens without this function. A wrapper can pass the call on to ta_realloc. */
    void *(*resize)(void *context, void *ptr, size_t size, size_t alignment);

    /* Whose device a base's device memory is on, or its pinned memory is locked for, as DLPack's
     * DLDeviceType: 10 for ROCm, say. 0 means CUDA. Values up to 255 are taken, except DLPack's
     * types for host memory. It is not read with TA_MEMORY_HOST, or in a wrapper. */
    int device_type;

    /* A wrapper's promise that it asks the upstream for each buffer with the same size and stream,
     * and returns the upstream's pointer unchanged. Where it has no `owns`, `requested_size`,
     * `allocated_size` or `record_stream`, the upstream then answers, and so ta_realloc works if it
     * does on the upstream. ta_owns is then true for all of the upstream's buffers.
     *
     * The library still allocates, resizes and frees only through the wrapper's own functions, so a
     * count that they keep stays right. */
    bool forwards_pointers;
} ta_allocator_spec;

/* Copies `spec`. On failure it returns NULL and has called nothing, `destroy` included. */
TA_API ta_allocator *ta_allocator_new(const ta_allocator_spec *spec, void *context);

/* The allocator that a wrapper, built-in or custom, gets its memory from; NULL for a base or NULL.
 * No reference is added: the result lives as long as the wrapper. Which layers lie beneath a
 * built-in allocator such as ta_host() may change between releases. */
TA_API ta_allocator *ta_allocator_upstream(const ta_allocator *allocator);

/* The context that was given to ta_allocator_new; NULL for a built-in allocator or NULL. It does
 * not look beneath `allocator`. Neither getter sets an error. */
TA_API void *ta_allocator_context(const ta_allocator *allocator);

#endif
