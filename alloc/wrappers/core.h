/* What the wrappers that hand out their upstream's pointers have in common: a record of each live
 * buffer, under a lock.
 *
 * As soon as the upstream has an address back, it may give it to another thread, which will record
 * it. So a record is added after the upstream has allocated, and is removed or set aside before the
 * upstream frees or moves the buffer.
 *
 * A function named *_and_lock returns with the lock held if it succeeds, so that the wrapper can do
 * its own counting in the same critical section. */
#ifndef ALLOC_WRAPPERS_CORE_H
#define ALLOC_WRAPPERS_CORE_H

#include "alloc/allocator.h"
#include "alloc/preconditions.h"
#include "alloc/wrappers/buffer_map.h"

struct records {
    struct lock *lock;
    size_t resizes; /* counts the calls to records_set_aside, to make its keys unique */
    struct buffer_map map;
};

static inline void records_init(struct records *records, struct lock *lock) {
    records->lock = lock;
    records->resizes = 0;
    buffer_map_init(&records->map);
}

static inline void records_unlock(struct records *records) { lock_release(records->lock); }

/* Returns the new record, or NULL if there is no memory for it. */
static inline struct buffer *records_add_and_lock(struct records *records, const void *ptr,
                                                  size_t size) {
    assert(size > 0); /* records_size_of returns 0 to mean that there is no record */
    lock_acquire(records->lock);
    if (UNLIKELY(!buffer_map_reserve(&records->map))) {
        records_unlock(records);
        return NULL;
    }
    struct buffer *buffer = buffer_map_insert(&records->map, ptr);
    buffer->requested = size;
    return buffer;
}

/* Copies out the record that it removes. False if `ptr` has none. */
static inline bool records_remove_and_lock(struct records *records, const void *ptr,
                                           struct buffer *removed) {
    lock_acquire(records->lock);
    struct buffer *buffer = buffer_map_find(&records->map, ptr);
    if (UNLIKELY(!buffer)) {
        records_unlock(records);
        return false;
    }
    *removed = *buffer;
    buffer_map_remove(&records->map, buffer);
    return true;
}

/* The requested size of `ptr`, or 0 if it has no record. */
static inline size_t records_size_of(struct records *records, const void *ptr) {
    return buffer_map_size_of(&records->map, records->lock, ptr);
}

/* Moves the record of `ptr` to a temporary key, because a resize may free that address for another
 * thread to use. Returns the key, from which buffer_map_rekey moves it back, or NULL if there is no
 * such record. The caller holds the lock. */
const void *records_set_aside(struct records *records, const void *ptr);

/* ---- A wrapper with such records ---- */

/* The first member of each wrapper's own struct. */
struct wrapper {
    ta_allocator base;
    struct records records;
};

static inline void wrapper_init(struct wrapper *wrapper, const struct allocator_ops *ops,
                                const char *name, ta_allocator *upstream, struct lock *lock) {
    allocator_init_wrapper(&wrapper->base, ops, name, upstream,
                           upstream->capabilities | TA_CAN_TELL_REQUESTED_SIZE |
                               TA_CAN_TELL_OWNERSHIP);
    records_init(&wrapper->records, lock);
}

/* Releases the upstream and passes the wrapper to free(). */
void wrapper_destroy(ta_allocator *self);

/* Asks the upstream for a buffer. `stream` is ignored if it is to be zeroed. */
static ALWAYS_INLINE void *wrapper_request(struct wrapper *wrapper, size_t size, size_t alignment,
                                           ta_stream stream, bool zeroed) {
    ta_allocator *upstream = wrapper->base.upstream;
    assert(is_checked_request(upstream, size, alignment));
    return zeroed ? upstream->ops->allocate_zeroed(upstream, size, alignment)
                  : upstream->ops->allocate(upstream, size, alignment, stream);
}

static inline void wrapper_give_back(struct wrapper *wrapper, void *ptr, ta_stream stream) {
    assert(ptr);
    wrapper->base.upstream->ops->deallocate(wrapper->base.upstream, ptr, stream);
}

/* For when there is no memory to record a buffer: frees it, sets the error and returns NULL. */
void *wrapper_roll_back(struct wrapper *wrapper, void *ptr, size_t size, ta_stream stream);

/* Records what the upstream has just returned. If that is NULL or has to be rolled back, it returns
 * NULL with the error set. */
static inline struct buffer *wrapper_admit_and_lock(struct wrapper *wrapper, void *ptr, size_t size,
                                                    ta_stream stream) {
    if (UNLIKELY(!ptr)) {
        return NULL;
    }
    struct buffer *buffer = records_add_and_lock(&wrapper->records, ptr, size);
    return LIKELY(buffer) ? buffer : wrapper_roll_back(wrapper, ptr, size, stream);
}

/* The first step of a free. False, with the error set, if the buffer is not this wrapper's. */
static inline bool wrapper_remove_and_lock(struct wrapper *wrapper, void *ptr,
                                           struct buffer *removed) {
    if (LIKELY(records_remove_and_lock(&wrapper->records, ptr, removed))) {
        return true;
    }
    allocator_foreign_free(&wrapper->base, ptr);
    return false;
}

/* Counts a buffer that has been resized, with the lock held. Its record still has the old sizes.
 * `allocated` is 0 if the upstream cannot tell. */
typedef void (*resize_counter)(struct wrapper *wrapper, struct buffer *buffer, size_t requested,
                               size_t allocated);

/* Implements the resize slot: asks the upstream, and on success calls `count`, which may be NULL,
 * and updates the record. */
void *wrapper_resize(struct wrapper *wrapper, void *ptr, struct resize request,
                     resize_counter count);

size_t wrapper_requested_size(ta_allocator *self, const void *ptr);
bool wrapper_owns(ta_allocator *self, const void *ptr);

/* The slots that these wrappers all fill in the same way. */
#define WRAPPER_QUERY_OPS                                                                          \
    .record_stream = forward_record_stream, .requested_size = wrapper_requested_size,              \
    .allocated_size = forward_allocated_size, .owns = wrapper_owns, .stats = forward_stats

#endif
