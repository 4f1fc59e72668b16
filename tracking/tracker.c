#include "alloc/error.h"
#include "alloc/os/os.h"
#include "alloc/wrappers/core.h"
#include "tracking/usage.h"

#include <stdlib.h>

/* The allocator counts the owner's reference and any from ta_retain. Live buffers are counted by
 * the map. While the owner is there they need no more; at finish they take over one reference
 * between them, which the last free drops. So neither allocating nor freeing touches the count. */
struct ta_tracker {
    struct wrapper wrapper;
    atomic_bool finished;
    ta_sizes sizes;
};

/* Trackers share these locks, by the thread that made them. Fork must take every lock, and a list
 * of all trackers would cost each op more than the tracker itself does. */
enum { LOCK_BITS = 8 };
static struct {
    _Alignas(CACHE_LINE) struct lock lock;
} locks[1 << LOCK_BITS];

static void lock_all(void) {
    for (size_t i = 0; i < 1 << LOCK_BITS; i++) {
        lock_acquire(&locks[i].lock);
    }
}

static void unlock_all(void) {
    for (size_t i = 0; i < 1 << LOCK_BITS; i++) {
        lock_release(&locks[i].lock);
    }
}

AT_LOAD(FORK_ORDER_SOLITARY) static void register_fork_handlers(void) {
    pthread_atfork(lock_all, unlock_all, unlock_all);
}

static inline ta_tracker *as_tracker(ta_allocator *self) { return (ta_tracker *)self; }

static inline bool is_finished(const ta_tracker *tracker) {
    return atomic_load_explicit(&tracker->finished, memory_order_relaxed);
}

static NOINLINE void *refuse_finished(void) {
    ta_set_error(TA_ERROR_INVALID_STATE, "cannot allocate through a finished tracker");
    return NULL;
}

static inline void count(ta_tracker *tracker, size_t requested, size_t allocated) {
    usage_add(&tracker->sizes.requested, requested);
    usage_add(&tracker->sizes.allocated, allocated);
}

static inline void uncount(ta_tracker *tracker, const struct buffer *buffer) {
    usage_remove(&tracker->sizes.requested, buffer->requested);
    usage_remove(&tracker->sizes.allocated, buffer->allocated);
}

static ALWAYS_INLINE void *allocate(ta_tracker *tracker, size_t size, size_t alignment,
                                    ta_stream stream, bool zeroed) {
    if (UNLIKELY(is_finished(tracker))) {
        return refuse_finished();
    }
    struct wrapper *wrapper = &tracker->wrapper;
    ta_allocator *upstream = wrapper->base.upstream;
    void *ptr = wrapper_request(wrapper, size, alignment, stream, zeroed);
    size_t allocated = ptr && upstream->capabilities & TA_CAN_TELL_ALLOCATED_SIZE
                           ? upstream->ops->allocated_size(upstream, ptr)
                           : 0;
    struct buffer *buffer = wrapper_admit_and_lock(wrapper, ptr, size, stream);
    if (UNLIKELY(!buffer)) {
        return NULL;
    }
    if (UNLIKELY(is_finished(tracker))) {
        buffer_map_remove(&wrapper->records.map, buffer);
        records_unlock(&wrapper->records);
        wrapper_give_back(wrapper, ptr, stream);
        return refuse_finished();
    }
    buffer->allocated = allocated;
    count(tracker, size, allocated);
    records_unlock(&wrapper->records);
    return ptr;
}

static void *tracker_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    return allocate(as_tracker(self), size, alignment, stream, false);
}

static void *tracker_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    return allocate(as_tracker(self), size, alignment, TA_STREAM_NONE, true);
}

static void tracker_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    ta_tracker *tracker = as_tracker(self);
    ta_allocator *upstream = self->upstream;
    struct buffer buffer;
    if (UNLIKELY(!wrapper_remove_and_lock(&tracker->wrapper, ptr, &buffer))) {
        return;
    }
    uncount(tracker, &buffer);
    bool last = tracker->wrapper.records.map.count == 0 && is_finished(tracker);
    /* Once we unlock, another thread may destroy the tracker and drop its upstream. */
    allocator_retain(upstream);
    records_unlock(&tracker->wrapper.records);
    upstream->ops->deallocate(upstream, ptr, stream);
    allocator_release(upstream);
    if (UNLIKELY(last)) {
        allocator_release(self);
    }
}

static void count_resize(struct wrapper *wrapper, struct buffer *buffer, size_t requested,
                         size_t allocated) {
    uncount(as_tracker(&wrapper->base), buffer);
    count(as_tracker(&wrapper->base), requested, allocated);
    buffer->allocated = allocated;
}

static void *tracker_resize(ta_allocator *self, void *ptr, struct resize request) {
    ta_tracker *tracker = as_tracker(self);
    return is_finished(tracker) ? NULL
                                : wrapper_resize(&tracker->wrapper, ptr, request, count_resize);
}

static const struct allocator_ops tracker_ops = {
    WRAPPER_QUERY_OPS,
    .allocate = tracker_allocate,
    .deallocate = tracker_deallocate,
    .allocate_zeroed = tracker_allocate_zeroed,
    .resize = tracker_resize,
    .destroy = wrapper_destroy,
};

ta_tracker *ta_tracker_new(ta_allocator *upstream) {
    if (!upstream) {
        error_null_argument(__func__, "upstream");
        return NULL;
    }
    ta_tracker *tracker = malloc(sizeof *tracker);
    if (!tracker) {
        return error_out_of_memory(sizeof *tracker, "no room for a tracker");
    }
    wrapper_init(&tracker->wrapper, &tracker_ops, "tracker", upstream,
                 &locks[hash_address(os_thread_id()) >> (64 - LOCK_BITS)].lock);
    atomic_init(&tracker->finished, false);
    tracker->sizes = (ta_sizes){0};
    return tracker;
}

ta_allocator *ta_tracker_allocator(ta_tracker *tracker) {
    return tracker ? &tracker->wrapper.base : NULL;
}

/* With the lock held. */
static ta_sizes read_sizes(const ta_tracker *tracker) {
    ta_sizes sizes = tracker->sizes;
    if (!(tracker->wrapper.base.capabilities & TA_CAN_TELL_ALLOCATED_SIZE)) {
        sizes.allocated.total = sizes.requested.total;
    }
    return sizes;
}

ta_sizes ta_tracker_sizes(const ta_tracker *tracker) {
    if (!tracker) {
        return (ta_sizes){0};
    }
    lock_acquire(tracker->wrapper.records.lock);
    ta_sizes sizes = read_sizes(tracker);
    lock_release(tracker->wrapper.records.lock);
    return sizes;
}

ta_sizes ta_tracker_finish(ta_tracker *tracker) {
    if (!tracker) {
        return (ta_sizes){0};
    }
    struct lock *lock = tracker->wrapper.records.lock;
    lock_acquire(lock);
    ta_sizes sizes = read_sizes(tracker);
    bool has_buffers = tracker->wrapper.records.map.count > 0;
    atomic_store_explicit(&tracker->finished, true, memory_order_relaxed);
    lock_release(lock);
    if (!has_buffers) {
        allocator_release(&tracker->wrapper.base);
    }
    return sizes;
}
