/* The inside of a ta_buffer. */
#ifndef ALLOC_BUFFER_H
#define ALLOC_BUFFER_H

#include <stdatomic.h>
#include <tensalloc/buffer.h>

/* A call that gives memory back to its owner. */
struct disposal {
    void (*deallocator)(void *data, size_t len, void *arg); /* may be NULL */
    void *data;
    size_t len;
    void *arg;
};

struct ta_buffer {
    ta_buffer_info info;
    atomic_size_t references;
    ta_allocator *allocator; /* retained; NULL if the memory is another's */
    struct disposal disposal;
    int64_t shape[];
};

/* A buffer over `wanted.data`, as described by all of `wanted` but its size. `available` bytes
 * there may be used. On failure it carries out `disposal`. */
ta_buffer *buffer_adopt(ta_buffer_info wanted, size_t available, struct disposal disposal);

/* Carries out `disposal` after a failure, keeps that failure's error, and returns NULL. */
ta_buffer *buffer_refuse(struct disposal disposal);

#endif
