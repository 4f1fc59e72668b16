/* The inside of a ta_buffer. */
#ifndef ALLOC_TENSOR_BUFFER_H
#define ALLOC_TENSOR_BUFFER_H

#include <stdatomic.h>
#include <tensalloc/buffer.h>

/* A call that gives memory back to its owner. */
struct deleter {
    void (*deallocator)(void *data, size_t len, void *arg); /* may be NULL */
    void *data;
    size_t len;
    void *arg;
};

struct ta_buffer {
    ta_buffer_info info;
    atomic_size_t references;
    ta_allocator *allocator; /* retained; NULL if the memory was wrapped or imported, or is empty */
    struct deleter deleter;
    int64_t shape[];
};

/* Makes a buffer that takes over the `available` bytes at `wanted.data`. It checks the fields of
 * `wanted` and works out the size itself. On failure it runs `deleter` and returns NULL. */
ta_buffer *buffer_adopt(ta_buffer_info wanted, size_t available, struct deleter deleter);

/* Runs `deleter` after a failure and returns NULL. The failure's error stays, even if the deleter
 * sets another. */
ta_buffer *buffer_refuse(struct deleter deleter);

#endif
