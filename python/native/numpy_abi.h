/* The part of NumPy's stable ABI that we use, so that neither the build nor a user needs its
 * headers. tests/frameworks/programs/numpy_layout.c compares the two. */
#ifndef PYTHON_NATIVE_NUMPY_ABI_H
#define PYTHON_NATIVE_NUMPY_ABI_H

#include <stddef.h>
#include <stdint.h>

enum { NUMPY_DEFAULT_HANDLER_SLOT = 306 }; /* of PyDataMem_DefaultHandler, in _ARRAY_API */

struct numpy_allocator {
    void *ctx;
    void *(*malloc)(void *ctx, size_t size);
    void *(*calloc)(void *ctx, size_t count, size_t size);
    void *(*realloc)(void *ctx, void *ptr, size_t size);
    void (*free)(void *ctx, void *ptr, size_t size);
};

struct numpy_handler {
    char name[127];
    uint8_t version;
    struct numpy_allocator allocator;
};

#endif
