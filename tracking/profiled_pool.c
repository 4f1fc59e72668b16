/* The profiled wrapper straight over a pool, or a group of pools. This is the frameworks' path.
 *
 * A call first writes the buffer's tag and then reads `is_watched`. A profile that begins first
 * sets that, then has the kernel fence every thread, and then reads the tags. So either the profile
 * sees the tag as the call left it, or the call sees the profile and takes the lock. Both may
 * happen, which is why a call under the lock looks whether the buffer has a record. */
#include "alloc/pool/tags.h"
#include "tracking/profiled.h"

/* Where the kernel will not fence threads, this is far longer than any store takes to be seen. */
static const double SETTLING_SECONDS = 0.002;

static struct pool *pool_at(const struct profiled *profiled, size_t index) {
    return pool_behind(profiled->wrapper.base.upstream, index);
}

/* The pool that `ptr` is in, or any if it is in none. */
static inline struct pool *pool_of(const struct profiled *profiled, const void *ptr) {
    struct pool *pool = profiled->pool;
    if (LIKELY(pool)) {
        return pool;
    }
    pool = pool_at(profiled, 0);
    struct pool *next = NULL;
    for (size_t i = 1;
         page_map_class(&pool->map, ptr) == CLASS_NONE && (next = pool_at(profiled, i)); i++) {
        pool = next;
    }
    return pool;
}

static inline bool is_watched(const struct profiled *profiled) {
    atomic_signal_fence(memory_order_seq_cst);
    return UNLIKELY(atomic_load_explicit(&profiled->is_watched, memory_order_relaxed));
}

static inline bool tag(const struct profiled *profiled, const void *ptr, size_t size) {
    return tags_set(pool_of(profiled, ptr), ptr, tag_of(profiled->tag_owner, size));
}

static ALWAYS_INLINE size_t read_tag(const struct profiled *profiled, const void *ptr, bool clear) {
    struct pool *pool = pool_of(profiled, ptr);
    return tags_read(pool, ptr, page_map_class(&pool->map, ptr), profiled->tag_owner, clear);
}

/* ---- Records, during a profile ---- */

/* Needs the lock. False if there is no memory for the record. */
static bool record_unless_known(struct profiled *profiled, const void *ptr, size_t size) {
    struct buffer_map *map = &profiled->wrapper.records.map;
    if (!profiled->producer.device || buffer_map_find(map, ptr)) {
        return true;
    }
    struct buffer buffer = {.ptr = ptr, .requested = size};
    if (!buffer_map_reserve(map) || !producer_count_allocation(&profiled->producer, &buffer)) {
        return false;
    }
    *buffer_map_insert(map, ptr) = buffer;
    return true;
}

static NOINLINE void *refuse(struct profiled *profiled, void *ptr, size_t size) {
    if (ptr) {
        wrapper_roll_back(&profiled->wrapper, ptr, size, TA_STREAM_NONE);
    }
    return producer_explain_failure(&profiled->producer, size);
}

/* For a buffer that has just been tagged. */
static NOINLINE void *record_allocation(struct profiled *profiled, void *ptr, size_t size) {
    profiler_enter();
    bool recorded = record_unless_known(profiled, ptr, size);
    if (UNLIKELY(!recorded)) {
        read_tag(profiled, ptr, true);
    }
    profiler_leave();
    return LIKELY(recorded) ? ptr : refuse(profiled, ptr, size);
}

/* For a buffer whose tag has just been cleared. It has no record if the profile began after that.
 */
static NOINLINE void record_free_and_give_back(struct profiled *profiled, void *ptr) {
    profiled_remove_record(profiled, ptr);
    wrapper_give_back(&profiled->wrapper, ptr, TA_STREAM_NONE);
}

static struct profiled *owner_of(struct producer *producer) {
    return (struct profiled *)((char *)producer - offsetof(struct profiled, producer));
}

struct joining {
    struct profiled *profiled;
    ta_profile *profile;
};

static bool record_older(void *context, void *ptr, size_t size) {
    const struct joining *joining = context;
    struct buffer_map *map = &joining->profiled->wrapper.records.map;
    struct buffer buffer = {.ptr = ptr, .requested = size};
    if (!buffer_map_reserve(map) ||
        !producer_count_older(&joining->profiled->producer, joining->profile, &buffer)) {
        return false;
    }
    *buffer_map_insert(map, ptr) = buffer;
    return true;
}

static bool watch_tags(struct producer *producer, ta_profile *profile) {
    struct profiled *profiled = owner_of(producer);
    if (is_watched(profiled)) { /* by another profile, so the records are up to date */
        return producer_join_from_map(producer, profile);
    }
    atomic_store(&profiled->is_watched, true);
    if (!os_fence_all_threads()) {
        os_sleep(SETTLING_SECONDS);
    }
    struct joining joining = {profiled, profile};
    struct pool *pool = NULL;
    for (size_t i = 0; (pool = pool_at(profiled, i)); i++) {
        if (!tags_visit(pool, profiled->tag_owner, record_older, &joining)) {
            return false;
        }
    }
    return true;
}

static void unwatch_tags(struct producer *producer) {
    struct profiled *profiled = owner_of(producer);
    atomic_store(&profiled->is_watched, false);
    buffer_map_destroy(&profiled->wrapper.records.map);
    buffer_map_init(&profiled->wrapper.records.map);
}

static const struct producer_ops tagged_producer_ops = {watch_tags, unwatch_tags};

/* ---- The table. A pool ignores streams. ---- */

/* Takes what the pool has just returned, which may be NULL. */
static void *admit(struct profiled *profiled, void *ptr, size_t size) {
    if (UNLIKELY(!ptr || !tag(profiled, ptr, size))) {
        return refuse(profiled, ptr, size);
    }
    return is_watched(profiled) ? record_allocation(profiled, ptr, size) : ptr;
}

static ALWAYS_INLINE void *allocate(struct profiled *profiled, size_t size, size_t alignment,
                                    bool zeroed) {
    if (is_watched(profiled)) {
        producer_sample_if_due();
    }
    void *ptr = wrapper_request(&profiled->wrapper, size, alignment, TA_STREAM_NONE, zeroed);
    return admit(profiled, ptr, size);
}

static NOINLINE void *tagged_allocate(ta_allocator *self, size_t size, size_t alignment,
                                      ta_stream stream) {
    (void)stream;
    return allocate(as_profiled(self), size, alignment, false);
}

static void *tagged_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    return allocate(as_profiled(self), size, alignment, true);
}

static NOINLINE void tagged_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    struct profiled *profiled = as_profiled(self);
    if (UNLIKELY(read_tag(profiled, ptr, true) == 0)) {
        allocator_foreign_free(self, ptr);
    } else if (is_watched(profiled)) {
        record_free_and_give_back(profiled, ptr);
    } else {
        wrapper_give_back(&profiled->wrapper, ptr, stream);
    }
}

/* A profile may begin or end while the pool is at work, so the record is looked for each time. */
static void *tagged_resize(ta_allocator *self, void *ptr, struct resize request) {
    struct profiled *profiled = as_profiled(self);
    struct buffer_map *map = &profiled->wrapper.records.map;
    const void *key = NULL;
    size_t old_size = read_tag(profiled, ptr, true);
    if (old_size == 0) {
        return NULL;
    }
    if (is_watched(profiled)) {
        producer_sample_if_due();
        profiler_enter();
        key = records_set_aside(&profiled->wrapper.records, ptr);
        profiler_leave();
    }

    void *resized = allocator_resize(self->upstream, ptr, request);
    void *now = resized ? resized : ptr;
    size_t size = resized ? request.size : old_size;
    tag(profiled, now, size);

    if (is_watched(profiled)) {
        profiler_enter();
        struct buffer *buffer = key ? buffer_map_rekey(map, key, now) : NULL;
        if (!buffer) {
            if (!record_unless_known(profiled, now, size)) {
                producer_count_miss();
            }
        } else if (resized) {
            producer_count_resize(&profiled->producer, buffer, size);
        }
        profiler_leave();
    }
    return resized;
}

static size_t tagged_requested_size(ta_allocator *self, const void *ptr) {
    return allocator_size_or_error(self, ptr, read_tag(as_profiled(self), ptr, false));
}

static bool tagged_owns(ta_allocator *self, const void *ptr) {
    return (uintptr_t)ptr < MAP_REACH && read_tag(as_profiled(self), ptr, false) > 0;
}

static void tagged_destroy(ta_allocator *self) {
    struct profiled *profiled = as_profiled(self);
    profiled_unlist(profiled);
    struct pool *pool = NULL;
    for (size_t i = 0; (pool = pool_at(profiled, i)); i++) {
        tags_clear_all(pool, profiled->tag_owner);
    }
    tags_give_up_owner(pool_at(profiled, 0), profiled->tag_owner);
    wrapper_destroy(self);
}

#define TAGGED_OPS                                                                                 \
    .allocate_zeroed = tagged_allocate_zeroed, .resize = tagged_resize,                            \
    .requested_size = tagged_requested_size, .allocated_size = forward_allocated_size,             \
    .owns = tagged_owns, .stats = forward_stats, .destroy = tagged_destroy

static const struct allocator_ops tagged_ops = {
    TAGGED_OPS,
    .allocate = tagged_allocate,
    .deallocate = tagged_deallocate,
};

/* ---- The same with one pool's cached paths inlined, which saves a call and a lookup ---- */

static void *inlined_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    struct profiled *profiled = as_profiled(self);
    struct pool *pool = profiled->pool;
    if (is_watched(profiled) || UNLIKELY(!pool_caches(pool, size, alignment))) {
        return tagged_allocate(self, size, alignment, stream);
    }
    unsigned size_class = pool_class_of(pool, size);
    void *ptr = NULL;
    if (!pool_try_allocate(pool, size_class, &ptr)) {
        return tagged_allocate(self, size, alignment, stream);
    }
    if (UNLIKELY(!tags_try_set(pool, ptr, size_class, tag_of(profiled->tag_owner, size)))) {
        return admit(profiled, ptr, size);
    }
    return is_watched(profiled) ? record_allocation(profiled, ptr, size) : ptr;
}

static void inlined_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    struct profiled *profiled = as_profiled(self);
    struct pool *pool = profiled->pool;
    unsigned size_class = page_map_class(&pool->map, ptr);
    if (UNLIKELY(tags_read(pool, ptr, size_class, profiled->tag_owner, true) == 0)) {
        allocator_foreign_free(self, ptr);
    } else if (is_watched(profiled)) {
        record_free_and_give_back(profiled, ptr);
    } else if (!is_cached_class(size_class) || !pool_try_free(pool, size_class, ptr)) {
        wrapper_give_back(&profiled->wrapper, ptr, stream);
    }
}

static const struct allocator_ops inlined_ops = {
    TAGGED_OPS,
    .allocate = inlined_allocate,
    .deallocate = inlined_deallocate,
};

void profiled_start_tagging(struct profiled *profiled) {
    ta_allocator *self = &profiled->wrapper.base;
    /* The pools of a group are reached only through it, so the first hands out numbers for all. */
    profiled->tag_owner =
        pool_behind(self->upstream, 0) ? tags_take_owner(pool_at(profiled, 0)) : 0;
    if (profiled->tag_owner) {
        profiled->pool = self->upstream->ops == &pool_ops ? pool_at(profiled, 0) : NULL;
        self->ops = profiled->pool ? &inlined_ops : &tagged_ops;
        profiled->producer.ops = &tagged_producer_ops;
    }
}
