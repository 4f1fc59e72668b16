/* The public calls: check the arguments once, then go through the allocator's table. */
#include "alloc/allocator.h"

#include "alloc/compiler.h"
#include "alloc/error.h"
#include "alloc/os/lock.h"
#include "alloc/sized_struct.h"

#include <string.h>

#define MAX_ALIGNMENT GIB

static const struct struct_layout stats_layout = {
    "ta_stats", SIZE_THROUGH(ta_stats, reserved_bytes), sizeof(ta_stats)};

ta_allocator *ta_retain(ta_allocator *allocator) {
    if (allocator) {
        allocator_retain(allocator);
    }
    return allocator;
}

void ta_release(ta_allocator *allocator) {
    if (allocator) {
        allocator_release(allocator);
    }
}

static inline bool is_valid_alignment(size_t alignment) {
    /* One test for both a second set bit and a bit above the limit. */
    return (alignment & ((alignment - 1) | ~(2 * MAX_ALIGNMENT - 1))) == 0;
}

static inline bool is_valid_request(const ta_allocator *allocator, size_t size, size_t alignment) {
    return allocator && (ptrdiff_t)size > 0 && is_valid_alignment(alignment);
}

static NOINLINE void *refuse_request(const ta_allocator *allocator, size_t size, size_t alignment) {
    if (!allocator) {
        error_null_argument("cannot allocate", "allocator");
    } else if (!is_valid_alignment(alignment)) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                     "bad alignment %zu: it must be 0 or a power of two up to 1 GiB", alignment);
    } else if (size > PTRDIFF_MAX) {
        ta_set_error(TA_ERROR_OVERFLOW, "size overflow: %zu bytes is past the limit of %td", size,
                     PTRDIFF_MAX);
    } else {
        error_clear();
    }
    return NULL;
}

static ALWAYS_INLINE void *allocate(ta_allocator *allocator, size_t size, size_t alignment,
                                    ta_stream stream) {
    assert(thread_holds_no_lock());
    if (UNLIKELY(!is_valid_request(allocator, size, alignment))) {
        return refuse_request(allocator, size, alignment);
    }
    return allocator->ops->allocate(allocator, size,
                                    max_size(alignment, allocator->default_alignment), stream);
}

static ALWAYS_INLINE void deallocate(ta_allocator *allocator, void *ptr, ta_stream stream) {
    assert(thread_holds_no_lock());
    if (LIKELY(ptr && allocator)) {
        allocator->ops->deallocate(allocator, ptr, stream);
    } else if (ptr) {
        error_null_argument("cannot free", "allocator");
    }
}

void *ta_alloc(ta_allocator *allocator, size_t size, size_t alignment) {
    return allocate(allocator, size, alignment, TA_STREAM_NONE);
}

void *ta_alloc_async(ta_allocator *allocator, size_t size, size_t alignment, ta_stream stream) {
    return allocate(allocator, size, alignment, stream);
}

void ta_free(ta_allocator *allocator, void *ptr) { deallocate(allocator, ptr, TA_STREAM_NONE); }

void ta_free_async(ta_allocator *allocator, void *ptr, ta_stream stream) {
    deallocate(allocator, ptr, stream);
}

void *ta_calloc(ta_allocator *allocator, size_t count, size_t size, size_t alignment) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes)) {
        ta_set_error(TA_ERROR_OVERFLOW, "size overflow: %zu elements of %zu bytes", count, size);
        return NULL;
    }
    if (!is_valid_request(allocator, bytes, alignment)) {
        return refuse_request(allocator, bytes, alignment);
    }
    return allocator->ops->allocate_zeroed(allocator, bytes,
                                           max_size(alignment, allocator->default_alignment));
}

/* Whether the allocator has the capability; if not, records that it cannot do `what`. */
static bool require(const ta_allocator *allocator, unsigned capability, const char *what) {
    if (!allocator) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT, "cannot %s: the allocator is NULL", what);
        return false;
    }
    if (!(allocator->capabilities & capability)) {
        ta_set_error(TA_ERROR_UNSUPPORTED, "allocator '%s' cannot %s", allocator->name, what);
        return false;
    }
    return true;
}

void *ta_realloc(ta_allocator *allocator, void *ptr, size_t size, size_t alignment) {
    if (!ptr) {
        return ta_alloc(allocator, size, alignment);
    }
    if (!is_valid_request(allocator, size, alignment)) {
        if (size == 0 && is_valid_alignment(alignment)) {
            ta_free(allocator, ptr);
        }
        return refuse_request(allocator, size, alignment);
    }
    if (allocator->kind == TA_MEMORY_DEVICE) {
        ta_set_error(TA_ERROR_UNSUPPORTED, "cannot reallocate device memory");
        return NULL;
    }
    if (!require(allocator, TA_CAN_TELL_REQUESTED_SIZE | TA_CAN_TELL_ALLOCATED_SIZE,
                 "reallocate: it does not know the size of its buffers")) {
        return NULL;
    }
    struct resize request = {size, (unsigned)max_size(alignment, allocator->default_alignment),
                             .may_move = true};
    void *resized = allocator_resize(allocator, ptr, request);
    if (resized) {
        return resized;
    }
    size_t old_size = ta_allocator_can(allocator, TA_CAN_TELL_ALLOCATED_SIZE)
                          ? ta_allocated_size(allocator, ptr)
                          : ta_requested_size(allocator, ptr);
    void *moved = old_size > 0 ? ta_alloc(allocator, size, alignment) : NULL;
    if (moved) {
        memcpy(moved, ptr, min_size(old_size, size));
        ta_free(allocator, ptr);
    }
    return moved;
}

void ta_trim(ta_allocator *allocator) {
    for (ta_allocator *layer = allocator; layer; layer = layer->upstream) {
        if (layer->ops->trim) {
            layer->ops->trim(layer);
        }
    }
}

ta_error ta_record_stream(ta_allocator *allocator, void *ptr, ta_stream stream) {
    if (!allocator) {
        return error_null_argument(__func__, "allocator");
    }
    if (!ptr || !ta_allocator_can(allocator, TA_CAN_ORDER_STREAMS)) {
        return TA_OK;
    }
    return allocator->ops->record_stream(allocator, ptr, stream);
}

const char *ta_allocator_name(const ta_allocator *allocator) { return allocator->name; }

ta_memory_kind ta_allocator_kind(const ta_allocator *allocator) { return allocator->kind; }

int ta_allocator_device(const ta_allocator *allocator) { return allocator->device; }

bool ta_allocator_can(const ta_allocator *allocator, ta_capability capability) {
    return (allocator->capabilities & capability) == capability;
}

size_t ta_requested_size(ta_allocator *allocator, const void *ptr) {
    return ptr && require(allocator, TA_CAN_TELL_REQUESTED_SIZE, "tell a requested size")
               ? allocator->ops->requested_size(allocator, ptr)
               : 0;
}

size_t ta_allocated_size(ta_allocator *allocator, const void *ptr) {
    return ptr && require(allocator, TA_CAN_TELL_ALLOCATED_SIZE, "tell an allocated size")
               ? allocator->ops->allocated_size(allocator, ptr)
               : 0;
}

bool ta_owns(ta_allocator *allocator, const void *ptr) {
    return ptr && require(allocator, TA_CAN_TELL_OWNERSHIP, "tell what it owns") &&
           allocator->ops->owns(allocator, ptr);
}

ta_error ta_get_stats(ta_allocator *allocator, ta_stats *stats) {
    if (!require(allocator, TA_CAN_TELL_STATS, "give statistics")) {
        return ta_error_code();
    }
    ta_stats ours = {.struct_size = sizeof ours};
    allocator->ops->stats(allocator, &ours);
    return sized_struct_write(&stats_layout, stats, &ours);
}

ta_error forward_record_stream(ta_allocator *self, void *ptr, ta_stream stream) {
    return ta_record_stream(self->upstream, ptr, stream);
}

size_t forward_allocated_size(ta_allocator *self, const void *ptr) {
    return ta_allocated_size(self->upstream, ptr);
}

void forward_stats(ta_allocator *self, ta_stats *stats) {
    self->upstream->ops->stats(self->upstream, stats);
}

ta_error allocator_foreign_pointer(const ta_allocator *self, const void *ptr) {
    return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "%p is not a live buffer of allocator '%s'", ptr,
                        self->name);
}

void allocator_foreign_free(ta_allocator *self, void *ptr) {
    for (ta_allocator *layer = self->upstream; layer; layer = layer->upstream) {
        if (layer->ops->foreign_free) {
            layer->ops->foreign_free(layer, ptr);
            return;
        }
    }
    allocator_foreign_pointer(self, ptr);
}

size_t allocator_size_or_error(const ta_allocator *self, const void *ptr, size_t size) {
    if (size == 0) {
        allocator_foreign_pointer(self, ptr);
    }
    return size;
}

ta_allocator *allocator_find_layer(ta_allocator *allocator, const struct allocator_ops *ops,
                                   const char *what, const char *function) {
    if (!allocator) {
        error_null_argument(function, "allocator");
        return NULL;
    }
    for (ta_allocator *layer = allocator; layer; layer = layer->upstream) {
        if (layer->ops == ops) {
            return layer;
        }
    }
    ta_set_error(TA_ERROR_UNSUPPORTED, "%s: allocator '%s' is neither a %s nor over one", function,
                 allocator->name, what);
    return NULL;
}
