#include "alloc/pool/resize.h"

#include "alloc/pool/allocate.h"
#include "alloc/pool/maintenance.h"
#include "alloc/pool/shrink.h"
#include "alloc/pool/supply.h"

#include <string.h>

enum { SLACK_SHARE = 8, SLACK_SHARE_UNDER_A_LIMIT = 32 };

static bool grow_in_place(struct pool *pool, struct span *span, size_t size) {
    struct heap *heap = &pool->heap;
    struct growth growth = {0};
    lock_acquire(&heap->lock);
    size_t held_before = heap_held_bytes(heap);
    bool grown = heap_grow_in_place(heap, span, size, &growth);
    if (grown) {
        page_map_set(&pool->map, span->start, uncached_class(size), span);
    }
    if (heap_held_bytes(heap) == held_before && growth.to_collapse.size == 0) {
        lock_release(&heap->lock);
    } else {
        pool_unlock_after_growth(pool, held_before, growth);
    }
    pool_maintain_if_needed(pool);
    return grown;
}

/* Moves the pages, after adding `region` to the heap if it is not NULL. */
static struct span *relocate(struct pool *pool, struct span *span, size_t size,
                             struct region *region, bool *needs_region) {
    struct heap *heap = &pool->heap;
    struct growth growth = {0};
    const char *old_start = span->start;
    lock_acquire(&heap->lock);
    size_t held_before = heap_held_bytes(heap);
    bool unused_region = region && !heap_add_region(heap, region);
    bool possible = heap_can_relocate(heap, span);
    struct span *moved = possible ? heap_relocate(heap, span, size, &growth) : NULL;
    if (moved) {
        page_map_clear(&pool->map, old_start);
        page_map_set(&pool->map, moved->start, CLASS_LARGE, moved);
    }
    pool_unlock_after_growth(pool, held_before, growth);
    if (unused_region) {
        pool_return_regions(pool, region);
    }
    pool_maintain_if_needed(pool);
    *needs_region = possible && !moved && !growth.refused;
    return moved;
}

static struct span *move_pages(struct pool *pool, struct span *span, size_t size) {
    bool needs_region = false;
    struct span *moved = relocate(pool, span, size, NULL, &needs_region);
    struct region *region = needs_region ? pool_new_region(pool, size) : NULL;
    return region ? relocate(pool, span, size, region, &needs_region) : moved;
}

static struct span *copy(struct pool *pool, struct span *span, size_t size, size_t alignment) {
    char *block = pool_allocate(&pool->base, size, alignment, TA_STREAM_NONE);
    if (!block) {
        return NULL;
    }
    memcpy(block, span->start, span->size);
    pool_deallocate(&pool->base, span->start, TA_STREAM_NONE);
    return page_map_span(&pool->map, block, CLASS_LARGE);
}

static size_t slack_for(struct pool *pool, const struct span *span, size_t size) {
    if (!span->flags.has_grown) {
        return 0;
    }
    lock_acquire(&pool->heap.lock);
    bool is_limited = pool->heap.regions.address_budget != SIZE_MAX;
    lock_release(&pool->heap.lock);
    size_t share = is_limited ? SLACK_SHARE_UNDER_A_LIMIT : SLACK_SHARE;
    return round_down(size / share, MAP_PAGE);
}

/* A buffer that keeps its place within a chunk keeps any alignment up to a chunk's. */
static struct span *grow_elsewhere(struct pool *pool, struct span *span, size_t size,
                                   size_t alignment) {
    size += slack_for(pool, span, size);
    struct span *moved =
        alignment <= pool->heap.regions.chunk_size ? move_pages(pool, span, size) : NULL;
    return moved ? moved : copy(pool, span, size, alignment);
}

void *pool_resize(ta_allocator *self, void *ptr, struct resize request) {
    struct pool *pool = (struct pool *)self;
    unsigned size_class = page_map_class(&pool->map, ptr);
    if (size_class == CLASS_NONE || (uintptr_t)ptr % request.alignment != 0) {
        return NULL;
    }
    if (request.size <= LARGEST_CLASS_SIZE && pool_class_of(pool, request.size) == size_class) {
        return ptr;
    }
    if (is_slab_class(size_class)) {
        return NULL;
    }
    /* A block of a larger class is a span too, and leaves its class if it is resized. */
    struct span *span = page_map_span(&pool->map, ptr, size_class);
    if (span->start != ptr || request.size <= LARGEST_SLAB_SIZE || request.size > LARGEST_REQUEST) {
        return NULL;
    }

    bool resets_attributes = span->flags.resets_attributes;
    size_t size = round_up(uncached_span_size(request.size),
                           request.alignment >= MAP_PAGE ? os_page_size() : GRANULE);
    if (size < span->size - span->slack) {
        pool_free_span_from(pool, span, size);
    } else if (size > span->size) {
        if (!grow_in_place(pool, span, size)) {
            bool is_worth_moving = request.may_move && request.size > LARGEST_CLASS_SIZE;
            span = is_worth_moving ? grow_elsewhere(pool, span, size, request.alignment) : NULL;
        }
        if (!span) {
            return NULL;
        }
        span->flags.has_grown = true;
        span->flags.resets_attributes |= resets_attributes;
    }
    span->slack = span->size - size;
    return span->start;
}
