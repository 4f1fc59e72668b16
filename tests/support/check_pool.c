#include "alloc/pool/marks.h"
#include "tests/support/support.h"

struct totals {
    size_t bytes[SPAN_FENCE + 1];
    size_t holes[HOLE_KINDS];
    size_t mapped;
    size_t mapping_splits;
};

static void check_region(struct heap *heap, const struct region *region, struct totals *totals) {
    const char *at = region->start;
    size_t bytes[SPAN_FENCE + 1] = {0};
    for (const struct span *span = region->fence.after; span != &region->fence;
         span = span->after) {
        CHECK(span->start == at && span->size > 0 && span->size % GRANULE == 0);
        CHECK(span->after->before == span);
        if (span_is_hole(span)) {
            CHECK(span->after->state != span->state);
            CHECK(span->bin == hole_bin(span->size) && *span->link == span);
            totals->holes[span->state]++;
        }
        if (span->state == SPAN_COLD || span->state == SPAN_UNMAPPED) {
            CHECK(((uintptr_t)span->start | span->size) % os_page_size() == 0);
        }
        if (span->state == SPAN_USED) {
            unsigned size_class = page_map_class(heap->map, at);
            CHECK(size_class && page_map_span(heap->map, at, size_class) == span);
        }
        bytes[span->state] += span->size;
        totals->bytes[span->state] += span->size;
        at = span_end(span);
    }
    CHECK(at == region->start + region->size);
    size_t mapped = 0;
    size_t warm = 0;
    for (size_t i = 0; i < region->size / heap->regions.chunk_size; i++) {
        const struct chunk *chunk = &region->chunks[i];
        mapped += chunk->mapped_bytes;
        warm += chunk->warm_bytes;
        totals->mapping_splits +=
            i > 0 && chunk->mapped_bytes > 0 && chunk[-1].mapped_bytes > 0 &&
            (chunk->mapping != chunk[-1].mapping || chunk->small_pages != chunk[-1].small_pages);
    }
    /* Addresses that were lost stay counted as whatever they were. */
    CHECK(mapped - warm == bytes[SPAN_COLD]);
    CHECK(warm - bytes[SPAN_WARM] - bytes[SPAN_USED] <= bytes[SPAN_FENCE]);
    totals->mapped += mapped;
}

size_t check_pool(ta_allocator *pool) {
    struct heap *heap = &((struct pool *)pool)->heap;
    struct totals totals = {0};
    lock_acquire(&heap->lock);
    for (const struct region *region = heap->regions.first; region; region = region->next) {
        check_region(heap, region, &totals);
    }
    CHECK(totals.bytes[SPAN_USED] == heap->used_bytes);
    CHECK(totals.bytes[SPAN_WARM] == heap->idle_bytes);
    CHECK(totals.mapped == heap->regions.mapped_bytes &&
          totals.mapping_splits == heap->regions.mapping_splits);
    CHECK(totals.holes[SPAN_UNMAPPED] == heap->unmapped_holes);
    for (unsigned state = 0; state < HOLE_KINDS; state++) {
        size_t indexed = 0;
        for (struct span *hole = NULL; (hole = holes_next_smaller(&heap->holes[state], hole));) {
            CHECK(hole->state == state);
            indexed++;
        }
        CHECK(indexed == totals.holes[state]);
    }
    lock_release(&heap->lock);
    return totals.holes[SPAN_WARM] + totals.holes[SPAN_COLD] + totals.holes[SPAN_UNMAPPED];
}

ta_allocator *marked(ta_allocator *pool) {
#ifdef __SANITIZE_ADDRESS__
    enum checker checker = CHECKER_ASAN;
#else
    enum checker checker = CHECKER_NONE;
#endif
    if (pool) {
        pool_start_marking((struct pool *)pool, checker, false);
    }
    return pool;
}
