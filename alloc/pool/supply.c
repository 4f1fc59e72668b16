#include "alloc/pool/supply.h"

#include "alloc/error.h"
#include "alloc/host/jemalloc_base.h"
#include "alloc/pool/maintenance.h"
#include "alloc/pool/shrink.h"
#include "alloc/pool/watch.h"

#include <stdio.h>
#include <tensalloc/size.h>

/* Holes cannot merge across regions, so one that costs only addresses is large. */
#define ON_DEMAND_REGION (16 * GIB)
/* An upstream's buffers may count against a limit, so regions start with room for a few requests,
 * double up to this size, and then grow by an eighth. */
#define DOUBLED_REGION (32 * MIB)

static struct region *reserve_region(const struct regions *regions, size_t needed, size_t mapped) {
    size_t size = max_size(ON_DEMAND_REGION, (size_t)4 << highest_bit(max_size(needed, mapped)));
    char *start = addresses_alloc(size, GIB);
    struct region *region = start ? region_new(regions, start, size, true) : NULL;
    if (start && !region) {
        addresses_free(start);
    }
    return region;
}

/* Gets a region of at least `needed` bytes, halving down from `preferred` while refused. */
static struct region *fetch_region(struct pool *pool, size_t needed, size_t preferred) {
    ta_allocator *upstream = pool->base.upstream;
    size_t chunk = pool->heap.regions.chunk_size;
    needed = round_up(needed, chunk);
    for (size_t size = preferred;; size /= 2) {
        size = max_size(round_up(size, chunk), needed);
        char *start = ta_alloc(upstream, size, chunk);
        if (start) {
            size_t usable = ta_allocator_can(upstream, TA_CAN_TELL_ALLOCATED_SIZE)
                                ? round_down(ta_allocated_size(upstream, start), chunk)
                                : size;
            struct region *region = page_map_cover(&pool->map, start, usable)
                                        ? region_new(&pool->heap.regions, start, usable, false)
                                        : NULL;
            if (region) {
                checker_forbid(pool->marks.checker, start, usable);
                return region;
            }
            ta_free(upstream, start);
            error_out_of_memory(size, "no room for the pool's records");
        }
        if (size == needed || ta_error_code() != TA_ERROR_OUT_OF_MEMORY) {
            return NULL;
        }
    }
}

void pool_unlock_after_growth(struct pool *pool, size_t held_before, struct growth growth) {
    size_t held = heap_held_bytes(&pool->heap);
    if (held > held_before) {
        pool->process_peak = 0;
    }
    pool_update_caching(pool);
    pool_update_maintenance(pool);
    lock_release(&pool->heap.lock);
    if (held > held_before && held >= WORTH_WATCHING) {
        pool_relieve_cgroup(pool, held - held_before);
    }
    if (growth.to_collapse.size > 0) {
        os_collapse(growth.to_collapse.start, growth.to_collapse.size);
    }
    if (growth.dense_chunk) {
        os_collapse(growth.dense_chunk, pool->heap.regions.chunk_size);
    }
}

/* Takes a block from the heap, after adding `region` to it, if not NULL. */
static void *take_block(struct pool *pool, struct block_request request, struct region *region,
                        bool *refused) {
    struct heap *heap = &pool->heap;
    struct growth growth = {0};
    lock_acquire(&heap->lock);
    size_t held_before = heap_held_bytes(heap);
    bool unused_region = region && !heap_add_region(heap, region);
    struct span *span = heap_take(heap, request.span_size, request.span_alignment);
    if (!span) {
        span = heap_take_cold(heap, request.span_size, request.span_alignment, &growth);
    }
    void *block = span ? block_from_span(heap, span, request.size_class) : NULL;
    pool_unlock_after_growth(pool, held_before, growth);
    if (unused_region) {
        pool_return_regions(pool, region);
    }
    *refused = growth.refused;
    return block;
}

struct region *pool_new_region(struct pool *pool, size_t needed) {
    struct heap *heap = &pool->heap;
    lock_acquire(&heap->lock);
    /* Free regions have just proved too small. */
    struct region *useless = heap_remove_free_regions(heap, 0);
    size_t mapped = heap->regions.mapped_bytes;
    lock_release(&heap->lock);
    pool_return_regions(pool, useless);
    struct region *region =
        heap->regions.can_map_on_demand ? reserve_region(&heap->regions, needed, mapped) : NULL;
    size_t preferred =
        max_size(min_size(max_size(mapped, 16 * needed), DOUBLED_REGION), mapped / 8);
    return region ? region : fetch_region(pool, needed, preferred);
}

static void *take_from_any_region(struct pool *pool, struct block_request request) {
    bool refused = false;
    void *block = take_block(pool, request, NULL, &refused);
    size_t needed = request.span_size + request.span_alignment - GRANULE;
    struct region *region = block || refused ? NULL : pool_new_region(pool, needed);
    if (!region) {
        return block;
    }
    block = take_block(pool, request, region, &refused);
    return block || refused ? block : error_out_of_memory(needed, "no room for the pool's records");
}

static void *refuse(struct pool *pool, size_t requested) {
    if (ta_error_code() != TA_ERROR_OUT_OF_MEMORY) {
        return NULL;
    }
    ta_stats stats = {.struct_size = sizeof stats};
    ta_get_stats(&pool->base, &stats);
    char cause[160];
    (void)snprintf(cause, sizeof cause, "%s is in use, and '%s' could not get more",
                   ta_format_size(stats.live_bytes).text, pool->base.upstream->name);
    return error_out_of_memory(requested, cause);
}

void *pool_grow(struct pool *pool, struct block_request request, size_t requested) {
    /* Cached blocks may be all that keeps two holes apart. */
    if (request.size_class >= CLASS_UNCACHED) {
        caches_flush_nearby(&pool->caches, &pool->heap);
    }
    void *block = take_from_any_region(pool, request);
    if (!block && ta_error_code() == TA_ERROR_OUT_OF_MEMORY) {
        /* Releasing every hole merges it with its neighbours, and makes room for more. */
        caches_reclaim(&pool->caches, &pool->heap);
        bool refused = false;
        block = take_block(pool, request, NULL, &refused);
        if (!block) {
            pool_shrink(pool, 0, 0);
            block = take_from_any_region(pool, request);
        }
    }
    pool_maintain(pool);
    return block ? block : refuse(pool, requested);
}
