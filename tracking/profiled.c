/* The profiled wrapper over any upstream. */
#include "tracking/profiled.h"

#include "alloc/error.h"

#include <stdlib.h>

/* False if there is no memory for the record. */
static inline bool add_record(struct profiled *profiled, const void *ptr, size_t size) {
    struct buffer_map *map = &profiled->wrapper.records.map;
    struct buffer buffer = {.ptr = ptr, .requested = size};
    profiler_enter();
    bool added =
        buffer_map_reserve(map) &&
        (!profiled->producer.device || producer_count_allocation(&profiled->producer, &buffer));
    if (LIKELY(added)) {
        *buffer_map_insert(map, ptr) = buffer;
    }
    profiler_leave();
    return added;
}

static ALWAYS_INLINE void *allocate(struct profiled *profiled, size_t size, size_t alignment,
                                    ta_stream stream, bool zeroed) {
    producer_sample_if_due();
    void *ptr = wrapper_request(&profiled->wrapper, size, alignment, stream, zeroed);
    if (LIKELY(ptr && add_record(profiled, ptr, size))) {
        return ptr;
    }
    if (ptr) {
        wrapper_roll_back(&profiled->wrapper, ptr, size, stream);
    }
    return producer_explain_failure(&profiled->producer, size);
}

static void *profiled_allocate(ta_allocator *self, size_t size, size_t alignment,
                               ta_stream stream) {
    return allocate(as_profiled(self), size, alignment, stream, false);
}

static void *profiled_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    return allocate(as_profiled(self), size, alignment, TA_STREAM_NONE, true);
}

static void profiled_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    if (LIKELY(profiled_remove_record(as_profiled(self), ptr))) {
        wrapper_give_back(&as_profiled(self)->wrapper, ptr, stream);
    } else {
        allocator_foreign_free(self, ptr);
    }
}

/* wrapper_resize calls this with the profiler's lock, which it has taken itself. */
static void count_resize(struct wrapper *wrapper, struct buffer *buffer, size_t requested,
                         size_t allocated) {
    (void)allocated;
    struct producer *producer = &as_profiled(&wrapper->base)->producer;
    if (producer->device) {
        profiler_set_holder(os_thread_id());
        producer_count_resize(producer, buffer, requested);
        profiler_set_holder(0);
    }
}

static void *profiled_resize(ta_allocator *self, void *ptr, struct resize request) {
    producer_sample_if_due();
    return wrapper_resize(&as_profiled(self)->wrapper, ptr, request, count_resize);
}

static void profiled_destroy(ta_allocator *self) {
    profiled_unlist(as_profiled(self));
    wrapper_destroy(self);
}

static const struct allocator_ops profiled_ops = {
    WRAPPER_QUERY_OPS,
    .allocate = profiled_allocate,
    .deallocate = profiled_deallocate,
    .allocate_zeroed = profiled_allocate_zeroed,
    .resize = profiled_resize,
    .destroy = profiled_destroy,
};

static const struct producer_ops recorded_producer_ops = {.join = producer_join_from_map};

ta_allocator *ta_profiled_new(ta_allocator *upstream) {
    if (!upstream) {
        error_null_argument(__func__, "upstream");
        return NULL;
    }
    /* On cache lines of its own, so that no neighbour's writes slow down every thread's calls. */
    size_t size = round_up(sizeof(struct profiled), CACHE_LINE);
    struct profiled *profiled = aligned_alloc(CACHE_LINE, size);
    if (!profiled) {
        return error_out_of_memory(size, "no room for an allocator");
    }
    *profiled = (struct profiled){0};
    profiled->producer = (struct producer){
        .ops = &recorded_producer_ops,
        .id = device_id_of(upstream->kind, upstream->device_type, upstream->device),
        .source = TA_SOURCE_TENSOR,
        .buffers = &profiled->wrapper.records.map};
    ta_allocator *self = &profiled->wrapper.base;
    wrapper_init(&profiled->wrapper, &profiled_ops, "profiled", upstream, &profiler_lock);
    profiled_start_tagging(profiled);
    profiler_enter();
    sample_add_allocator(&profiled->sampled, upstream);
    bool joined = producer_add(&profiled->producer);
    profiler_leave();
    if (!joined) {
        self->ops->destroy(self);
        return NULL;
    }
    return self;
}
