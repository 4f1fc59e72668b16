/* What the GPU allocators have in common: a locked table of their live buffers.
 *
 * A buffer is the memory that the user was given. Its block is the allocator's own record of the
 * allocation that holds it. The table only points to blocks, and the allocator owns them. */
#ifndef GPU_BASE_H
#define GPU_BASE_H

#include "alloc/allocator.h"
#include "alloc/error.h"
#include "alloc/wrappers/buffer_map.h"

#include <assert.h>

enum {
    GPU_CAPABILITIES = TA_CAN_TELL_REQUESTED_SIZE | TA_CAN_TELL_ALLOCATED_SIZE |
                       TA_CAN_TELL_OWNERSHIP | TA_CAN_TELL_STATS | TA_CAN_ORDER_STREAMS
};

/* It must be a GPU allocator's first member, so that a ta_allocator pointer can be cast to it. */
struct gpu_base {
    ta_allocator allocator;
    struct lock *lock; /* one of those in locks.h */
    struct buffer_map buffers;
};

/* The caller of base_add, base_find and base_remove holds `base->lock`. They record no error. */

/* Returns false if the table cannot grow. */
static inline bool base_add(struct gpu_base *base, const void *ptr, size_t size, void *block) {
    assert(lock_is_held(base->lock));
    assert(size > 0 && block); /* 0 and NULL mean "not a live buffer" to the readers */
    if (UNLIKELY(!buffer_map_reserve(&base->buffers))) {
        return false;
    }
    struct buffer *buffer = buffer_map_insert(&base->buffers, ptr);
    buffer->requested = size;
    buffer->block = block;
    return true;
}

/* This and base_remove return the buffer's block, or NULL if `ptr` is not a live buffer. */
static inline void *base_find(struct gpu_base *base, const void *ptr) {
    assert(lock_is_held(base->lock));
    const struct buffer *buffer = buffer_map_find(&base->buffers, ptr);
    return buffer ? buffer->block : NULL;
}

static inline void *base_remove(struct gpu_base *base, const void *ptr) {
    assert(lock_is_held(base->lock));
    struct buffer *buffer = buffer_map_find(&base->buffers, ptr);
    if (UNLIKELY(!buffer)) {
        return NULL;
    }
    void *block = buffer->block;
    buffer_map_remove(&base->buffers, buffer);
    return block;
}

/* Ready-made slots for allocator_ops. The first two take the lock themselves. */
size_t base_requested_size(ta_allocator *self, const void *ptr);
bool base_owns(ta_allocator *self, const void *ptr);
void *base_refuse_zeroed(ta_allocator *self, size_t size, size_t alignment);

/* Records that a buffer's bookkeeping could not be allocated, and returns NULL. */
static inline void *base_no_room(size_t size) {
    error_out_of_memory(size, "no host memory for the buffer's record");
    return NULL;
}

#endif
