#include "tracking/profiled.h"

#include "alloc/error.h"
#include "tracking/report/report.h"

#include <stdlib.h>

static struct profiled *all_profiled;

/* ---- Counting ---- */

/* Even reading the clock is too dear for every call, so traffic decides when to think of a sample.
 * It is taken at the start of the next call, when the buffers so far have been written to. */
static size_t unsampled_traffic;
static atomic_bool sample_is_due;

static inline void count_traffic(size_t bytes) {
    unsampled_traffic += bytes + 4 * KIB;
    if (UNLIKELY(unsampled_traffic >= 16 * MIB)) {
        unsampled_traffic = 0;
        atomic_store_explicit(&sample_is_due, true, memory_order_relaxed);
    }
}

void profiled_sample_if_due(void) {
    if (UNLIKELY(atomic_load_explicit(&sample_is_due, memory_order_relaxed))) {
        atomic_store_explicit(&sample_is_due, false, memory_order_relaxed);
        sample_process(false);
    }
}

bool profiled_count_older(struct profiled *profiled, ta_profile *profile, struct buffer *buffer) {
    buffer->number = analysis_inherit(&profile->analysis, profiled->device, buffer->requested);
    if (buffer->number != NO_BUFFER) {
        TRACE(profile, RECORD_INHERIT, profiled->device->number, buffer->requested);
    }
    return buffer->number != NO_BUFFER;
}

bool profiled_count_allocation(struct profiled *profiled, struct buffer *buffer) {
    ta_profile *profile = profile_now();
    struct scope *scope = current_scope();
    size_t size = buffer->requested;
    buffer->number = analysis_allocate(&profile->analysis, profiled->device, scope, size);
    if (UNLIKELY(buffer->number == NO_BUFFER)) {
        return false;
    }
    TRACE(profile, RECORD_ALLOCATE, profiled->device->number, size, scope_field(scope));
    count_traffic(size);
    return true;
}

void profiled_count_free(const struct buffer *buffer) {
    if (LIKELY(buffer->number != NO_BUFFER)) {
        ta_profile *profile = profile_now();
        analysis_free(&profile->analysis, buffer->number);
        TRACE(profile, RECORD_FREE, buffer->number);
        count_traffic(buffer->requested);
    }
}

/* A resize cannot be taken back. So if there is no memory to count the new size, the buffer is left
 * with no number, and out of the profile. */
void profiled_count_resize(struct wrapper *wrapper, struct buffer *buffer, size_t requested,
                           size_t allocated) {
    (void)allocated;
    struct profiled *profiled = as_profiled(&wrapper->base);
    if (profiled->device) {
        profiled_count_free(buffer);
        buffer->requested = requested;
        profiled_count_allocation(profiled, buffer);
    }
}

NOINLINE void *profiled_explain_failure(struct profiled *profiled, size_t size) {
    if (ta_error_code() != TA_ERROR_OUT_OF_MEMORY) {
        return NULL;
    }
    char context[768] = "";
    lock_acquire(&profiler_lock);
    if (profiled->device) {
        ta_profile *profile = profile_now();
        struct scope *scope = current_scope();
        if (analysis_refuse(&profile->analysis, profiled->device, scope, size)) {
            TRACE(profile, RECORD_REFUSE, profiled->device->number, size, scope_field(scope));
        }
        report_exhaustion(context, sizeof context, &profile->analysis, profiled->device, scope);
    }
    lock_release(&profiler_lock);
    ta_set_error(TA_ERROR_OUT_OF_MEMORY, "%s%s", ta_error_message(), context);
    return NULL;
}

/* ---- Joining profiles ---- */

static bool join(struct profiled *profiled, ta_profile *profile) {
    const ta_allocator *base = &profiled->wrapper.base;
    profiled->device = analysis_device(&profile->analysis, base->kind, base->device);
    if (!profiled->device) {
        return false;
    }
    if (profiled->tag_owner) {
        return profiled_watch_tags(profiled, profile);
    }
    struct buffer_map *map = &profiled->wrapper.records.map;
    for (size_t i = 0; i <= map->mask; i++) {
        if (map->slots[i].ptr && !profiled_count_older(profiled, profile, &map->slots[i])) {
            return false;
        }
    }
    return true;
}

bool profiled_join(ta_profile *profile) {
    for (struct profiled *profiled = all_profiled; profiled; profiled = profiled->next) {
        if (!join(profiled, profile)) {
            profiled_leave();
            return false;
        }
    }
    return true;
}

void profiled_leave(void) {
    for (struct profiled *profiled = all_profiled; profiled; profiled = profiled->next) {
        profiled->device = NULL;
        if (profiled->tag_owner) {
            profiled_unwatch_tags(profiled);
        }
    }
}

/* ---- The table, over any upstream ---- */

static ALWAYS_INLINE void *allocate(struct profiled *profiled, size_t size, size_t alignment,
                                    ta_stream stream, bool zeroed) {
    struct wrapper *wrapper = &profiled->wrapper;
    profiled_sample_if_due();
    void *ptr = wrapper_request(wrapper, size, alignment, stream, zeroed);
    struct buffer *buffer = wrapper_admit_and_lock(wrapper, ptr, size, stream);
    if (UNLIKELY(!buffer)) {
        return profiled_explain_failure(profiled, size);
    }
    if (profiled->device && UNLIKELY(!profiled_count_allocation(profiled, buffer))) {
        buffer_map_remove(&wrapper->records.map, buffer);
        lock_release(&profiler_lock);
        wrapper_roll_back(wrapper, ptr, size, stream);
        return profiled_explain_failure(profiled, size);
    }
    lock_release(&profiler_lock);
    return ptr;
}

static void *profiled_allocate(ta_allocator *self, size_t size, size_t alignment,
                               ta_stream stream) {
    return allocate(as_profiled(self), size, alignment, stream, false);
}

static void *profiled_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    return allocate(as_profiled(self), size, alignment, TA_STREAM_NONE, true);
}

static void profiled_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    struct profiled *profiled = as_profiled(self);
    struct buffer buffer;
    profiled_sample_if_due();
    if (LIKELY(wrapper_remove_and_lock(&profiled->wrapper, ptr, &buffer))) {
        if (profiled->device) {
            profiled_count_free(&buffer);
        }
        lock_release(&profiler_lock);
        wrapper_give_back(&profiled->wrapper, ptr, stream);
    }
}

static void *profiled_resize(ta_allocator *self, void *ptr, struct resize request) {
    profiled_sample_if_due();
    return wrapper_resize(&as_profiled(self)->wrapper, ptr, request, profiled_count_resize);
}

void profiled_destroy(ta_allocator *self) {
    struct profiled *profiled = as_profiled(self);
    lock_acquire(&profiler_lock);
    struct profiled **link = &all_profiled;
    while (*link != profiled) {
        link = &(*link)->next;
    }
    *link = profiled->next;
    lock_release(&profiler_lock);
    sample_cover(self, -1);
    if (profiled->tag_owner) {
        profiled_stop_tagging(profiled);
    }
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
    ta_allocator *self = &profiled->wrapper.base;
    wrapper_init(&profiled->wrapper, &profiled_ops, "profiled", upstream, &profiler_lock);
    profiled_start_tagging(profiled);
    sample_cover(self, 1);
    lock_acquire(&profiler_lock);
    profiled->next = all_profiled;
    all_profiled = profiled;
    ta_profile *profile = profile_now();
    bool joined = !profile || join(profiled, profile);
    lock_release(&profiler_lock);
    if (!joined) {
        profiled_destroy(self);
        return error_out_of_memory(sizeof(struct device), "no room for the profiler's records");
    }
    return self;
}
