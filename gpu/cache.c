/* The per-stream cache, which keeps freed blocks so that most allocations need no pool call.
 *
 * A block is kept only for the stream that the upstream allocated it on, and only if no other
 * stream has used it. The next work on the block is then queued behind the last, so reuse needs no
 * event.
 *
 * It follows that the pool already knows the one stream that has used a kept block. So the cache
 * can give the block back on any stream, or on none, and the pool still orders the free
 * correctly. */
#include "alloc/error.h"
#include "gpu/base.h"
#include "gpu/deferred.h"
#include "gpu/free_list.h"
#include "gpu/locks.h"
#include "gpu/pool.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
#include <tensalloc/gpu.h>

/* A block is kept only if it is at most 1/LARGEST_SHARE of the bound. A larger one would evict many
 * small blocks, and a pool call costs little beside the work on that much memory. */
enum { LARGEST_SHARE = 8 };

/* An item's key is the id of its stream, or one of these: the block was allocated without a stream,
 * or it must go back to the upstream when it is freed. */
#define KEY_NO_STREAM ULLONG_MAX
#define KEY_NOT_KEPT (ULLONG_MAX - 1)

struct stream_cache {
    struct gpu_base base;
    const struct device *device;
    size_t max_idle_bytes;
    struct free_list idle;
};

/* The stream of the call in progress. */
struct caller {
    ta_stream stream;
    unsigned long long key;
};

static struct stream_cache *as_cache(ta_allocator *self) { return (struct stream_cache *)self; }

static struct caller identify(const struct stream_cache *cache, ta_stream stream) {
    struct caller caller = {stream, KEY_NO_STREAM};
    if (UNLIKELY(driver_has_halted()) ||
        (stream != TA_STREAM_NONE && !stream_identify(cache->device, stream, &caller.key))) {
        caller.key = KEY_NOT_KEPT;
    } else if (stream != TA_STREAM_NONE && UNLIKELY(deferred_may_wait_for(caller.key))) {
        /* A deferred free may be waiting for this stream. If all of the stream's calls hit the
         * cache, the pool never sees it, so the cache has to process it. */
        struct stream described;
        (void)deferred_process_handle(cache->device, stream, &described);
    }
    return caller;
}

static void give_back(struct stream_cache *cache, struct free_list_item *item, ta_stream stream) {
    ta_free_async(cache->base.allocator.upstream, item->start, stream);
    free(item);
}

/* Gives back the oldest blocks until `bound` bytes are left. False if there were none to give. */
static bool shrink(struct stream_cache *cache, size_t bound, struct caller caller) {
    for (bool any = false;; any = true) {
        lock_acquire(cache->base.lock);
        struct free_list_item *item = free_list_take_excess(&cache->idle, bound);
        lock_release(cache->base.lock);
        if (!item) {
            return any;
        }
        give_back(cache, item, item->key == caller.key ? caller.stream : TA_STREAM_NONE);
    }
}

static NOINLINE void *allocate_upstream(struct stream_cache *cache, size_t size, size_t alignment,
                                        struct caller caller, bool keep) {
    ta_allocator *upstream = cache->base.allocator.upstream;
    struct free_list_item *item = malloc(sizeof *item);
    if (!item) {
        return base_no_room(size);
    }
    item->size = keep ? free_list_size_for(size) : size;
    item->key = keep ? caller.key : KEY_NOT_KEPT;
    char *ptr = ta_alloc_async(upstream, item->size, alignment, caller.stream);
    if (!ptr && ta_error_code() == TA_ERROR_OUT_OF_MEMORY && shrink(cache, 0, caller)) {
        ptr = ta_alloc_async(upstream, item->size, alignment, caller.stream);
    }
    if (!ptr) {
        free(item);
        return NULL;
    }
    item->start = ptr;
    lock_acquire(cache->base.lock);
    bool added = base_add(&cache->base, ptr, size, item);
    lock_release(cache->base.lock);
    if (!added) {
        give_back(cache, item, caller.stream);
        return base_no_room(size);
    }
    return ptr;
}

static void *cache_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    struct stream_cache *cache = as_cache(self);
    struct caller caller = identify(cache, stream);
    size_t rounded = free_list_size_for(size);
    bool keep = caller.key != KEY_NOT_KEPT && rounded <= cache->max_idle_bytes / LARGEST_SHARE;
    if (LIKELY(keep)) {
        lock_acquire(cache->base.lock);
        struct free_list_item *item =
            buffer_map_reserve(&cache->base.buffers)
                ? free_list_take_newest(&cache->idle, rounded, caller.key, alignment)
                : NULL;
        bool hit = item && base_add(&cache->base, item->start, size, item);
        lock_release(cache->base.lock);
        if (LIKELY(hit)) {
            return item->start;
        }
    }
    return allocate_upstream(cache, size, alignment, caller, keep);
}

/* Whether the block can still be kept for its own stream after the caller's has used it. */
static bool stays_on_its_stream(const struct free_list_item *item, struct caller caller) {
    return item->key != KEY_NOT_KEPT && (caller.key == item->key || caller.key == KEY_NO_STREAM);
}

static void cache_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    struct stream_cache *cache = as_cache(self);
    struct caller caller = identify(cache, stream);
    lock_acquire(cache->base.lock);
    struct free_list_item *item = base_remove(&cache->base, ptr);
    bool kept = item && stays_on_its_stream(item, caller);
    if (LIKELY(kept)) {
        assert(item->size <= cache->max_idle_bytes / LARGEST_SHARE);
        free_list_put(&cache->idle, item);
    }
    bool overfull = cache->idle.bytes > cache->max_idle_bytes;
    lock_release(cache->base.lock);
    if (UNLIKELY(!item)) {
        allocator_foreign_pointer(self, ptr);
    } else if (!kept) {
        give_back(cache, item, stream);
    } else if (overfull) {
        shrink(cache, cache->max_idle_bytes, caller);
    }
}

static ta_error cache_record_stream(ta_allocator *self, void *ptr, ta_stream stream) {
    struct stream_cache *cache = as_cache(self);
    struct caller caller = identify(cache, stream);
    lock_acquire(cache->base.lock);
    struct free_list_item *item = base_find(&cache->base, ptr);
    /* A second stream is using the block, so it can no longer be kept, and the upstream must know
     * of that stream. */
    bool must_forward = item && !stays_on_its_stream(item, caller);
    if (must_forward) {
        item->key = KEY_NOT_KEPT;
    }
    lock_release(cache->base.lock);
    if (!item) {
        return allocator_foreign_pointer(self, ptr);
    }
    return must_forward ? ta_record_stream(self->upstream, ptr, stream) : TA_OK;
}

static size_t cache_allocated_size(ta_allocator *self, const void *ptr) {
    struct stream_cache *cache = as_cache(self);
    lock_acquire(cache->base.lock);
    const struct free_list_item *item = base_find(&cache->base, ptr);
    size_t size = item ? item->size : 0;
    lock_release(cache->base.lock);
    if (size == 0) {
        allocator_foreign_pointer(self, ptr);
    }
    return size;
}

static void cache_stats(ta_allocator *self, ta_stats *stats) {
    struct stream_cache *cache = as_cache(self);
    forward_stats(self, stats);
    lock_acquire(cache->base.lock);
    /* The upstream counts the kept blocks as live. Its figure was read outside our lock, so it may
     * be the smaller of the two. */
    size_t kept = min_size(cache->idle.bytes, stats->live_bytes);
    lock_release(cache->base.lock);
    stats->live_bytes -= kept;
    stats->idle_bytes += kept;
}

static void cache_trim(ta_allocator *self) {
    shrink(as_cache(self), 0, (struct caller){TA_STREAM_NONE, KEY_NO_STREAM});
}

static void cache_destroy(ta_allocator *self) {
    cache_trim(self);
    assert(as_cache(self)->idle.bytes == 0);
    allocator_release(self->upstream);
    buffer_map_destroy(&as_cache(self)->base.buffers);
    free(self);
}

static const struct allocator_ops cache_ops = {
    .allocate = cache_allocate,
    .deallocate = cache_deallocate,
    .record_stream = cache_record_stream,
    .allocate_zeroed = base_refuse_zeroed,
    .requested_size = base_requested_size,
    .allocated_size = cache_allocated_size,
    .owns = base_owns,
    .stats = cache_stats,
    .trim = cache_trim,
    .destroy = cache_destroy,
};

ta_allocator *ta_cuda_cache_new(ta_allocator *upstream, size_t max_idle_bytes) {
    const struct device *device = pool_device_under(upstream, __func__);
    if (!device) {
        return NULL;
    }
    struct stream_cache *cache = malloc(sizeof *cache);
    if (!cache) {
        return error_out_of_memory(sizeof *cache, "no room for an allocator");
    }
    const char *name = pool_is_stream_ordered(upstream) ? "cached cuda pool" : "cached cuda malloc";
    allocator_init_wrapper(&cache->base.allocator, &cache_ops, name, upstream, GPU_CAPABILITIES);
    cache->base.lock = lock_of_caches(device->ordinal);
    buffer_map_init(&cache->base.buffers);
    cache->device = device;
    cache->max_idle_bytes = max_idle_bytes;
    free_list_init(&cache->idle);
    return &cache->base.allocator;
}
