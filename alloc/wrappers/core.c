#include "alloc/wrappers/core.h"

#include "alloc/error.h"

#include <stdio.h>
#include <stdlib.h>

static struct records *records_of(ta_allocator *self) { return &((struct wrapper *)self)->records; }

const void *records_set_aside(struct records *records, const void *ptr) {
    /* Buffers are aligned, so an odd key cannot be the address of one. */
    const void *key = (const void *)(++records->resizes * 2 + 1);
    return buffer_map_rekey(&records->map, ptr, key) ? key : NULL;
}

void wrapper_destroy(ta_allocator *self) {
    buffer_map_destroy(&records_of(self)->map);
    allocator_release(self->upstream);
    free(self);
}

void *wrapper_roll_back(struct wrapper *wrapper, void *ptr, size_t size, ta_stream stream) {
    wrapper_give_back(wrapper, ptr, stream);
    char cause[64];
    (void)snprintf(cause, sizeof cause, "no room for the records of '%s'", wrapper->base.name);
    return error_out_of_memory(size, cause);
}

void *wrapper_resize(struct wrapper *wrapper, void *ptr, struct resize request,
                     resize_counter count) {
    struct records *records = &wrapper->records;
    ta_allocator *upstream = wrapper->base.upstream;
    assert(is_checked_request(upstream, request.size, request.alignment));
    lock_acquire(records->lock);
    const void *key = records_set_aside(records, ptr);
    records_unlock(records);
    if (!key) {
        return NULL;
    }

    void *resized = allocator_resize(upstream, ptr, request);
    assert(!resized || resized == ptr || request.may_move);
    size_t allocated = resized && ta_allocator_can(upstream, TA_CAN_TELL_ALLOCATED_SIZE)
                           ? ta_allocated_size(upstream, resized)
                           : 0;

    lock_acquire(records->lock);
    struct buffer *buffer = buffer_map_rekey(&records->map, key, resized ? resized : ptr);
    assert(buffer); /* no other call knows the key */
    if (resized) {
        if (count) {
            count(wrapper, buffer, request.size, allocated);
        }
        buffer->requested = request.size;
    }
    records_unlock(records);
    return resized;
}

size_t wrapper_requested_size(ta_allocator *self, const void *ptr) {
    return allocator_size_or_error(self, ptr, records_size_of(records_of(self), ptr));
}

bool wrapper_owns(ta_allocator *self, const void *ptr) {
    return records_size_of(records_of(self), ptr) > 0;
}
