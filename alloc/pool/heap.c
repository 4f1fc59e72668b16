#include "alloc/pool/heap.h"

#include "alloc/host/jemalloc_base.h"

#include <assert.h>

#ifndef NDEBUG
/* What must hold for any span: it is linked both ways, it meets its neighbours, and it is not a
 * hole beside another of the same kind. */
static bool is_well_placed(const struct span *span) {
    const struct span *before = span->before;
    const struct span *after = span->after;
    return span->size > 0 && ((uintptr_t)span->start | span->size) % GRANULE == 0 &&
           before->after == span && after->before == span &&
           (before->size == 0 || span_end(before) == span->start) &&
           (after->size == 0 || span_end(span) == after->start) &&
           (!span_is_hole(span) || (before->state != span->state && after->state != span->state));
}
#endif

static inline void put_spare(struct heap *heap, struct span *span) {
    span->next = heap->spare_spans;
    heap->spare_spans = span;
    heap->spare_count++;
}

static inline struct span *take_spare(struct heap *heap) {
    assert(heap->spare_count > 0);
    struct span *span = heap->spare_spans;
    heap->spare_spans = span->next;
    heap->spare_count--;
    return span;
}

NOINLINE bool heap_reserve_spans(struct heap *heap, size_t count) {
    while (heap->spare_count < count) {
        struct span *span = record_alloc(sizeof *span);
        if (!span) {
            return false;
        }
        put_spare(heap, span);
    }
    return true;
}

void heap_drop_spare_spans(struct heap *heap, size_t keep) {
    while (heap->spare_count > keep) {
        record_free(take_spare(heap));
    }
}

/* Cuts the first `size` bytes off a span and returns them, in the same state and on no list. */
static inline struct span *cut_front(struct heap *heap, struct span *span, size_t size) {
    struct span *front = take_spare(heap);
    front->start = span->start;
    front->size = size;
    front->state = span->state;
    front->before = span->before;
    front->after = span;
    span->before->after = front;
    span->before = front;
    span->start += size;
    span->size -= size;
    return front;
}

/* Takes part of a hole out of the index. What is left on either side stays there. */
static ALWAYS_INLINE struct span *isolate(struct heap *heap, struct holes *holes, struct span *hole,
                                          size_t lead, size_t size) {
    assert(lock_is_held(&heap->lock) && holes == &heap->holes[hole->state]);
    assert(is_well_placed(hole) && size > 0 && lead + size <= hole->size);
    holes_remove(holes, hole);
    if (lead > 0) {
        holes_insert(holes, cut_front(heap, hole, lead));
    }
    if (hole->size == size) {
        return hole;
    }
    struct span *part = cut_front(heap, hole, size);
    holes_insert(holes, hole);
    return part;
}

static inline void join(struct heap *heap, struct span *span, struct span *neighbour) {
    span->size += neighbour->size;
    neighbour->before->after = neighbour->after;
    neighbour->after->before = neighbour->before;
    put_spare(heap, neighbour);
}

static inline void absorb(struct heap *heap, struct holes *holes, struct span *span,
                          struct span *neighbour) {
    holes_remove(holes, neighbour);
    join(heap, span, neighbour);
}

static ALWAYS_INLINE void make_hole(struct heap *heap, struct span *span, enum span_state state) {
    struct holes *holes = &heap->holes[state];
    span->state = (uint8_t)state;
    if (span->before->state == state) {
        span->start = span->before->start;
        absorb(heap, holes, span, span->before);
    }
    if (span->after->state == state) {
        absorb(heap, holes, span, span->after);
    }
    holes_insert(holes, span);
    assert(is_well_placed(span));
}

/* For a span that has some of the untouched pages. */
static NOINLINE void take_untouched(struct heap *heap, struct span *span) {
    struct range *untouched = &heap->untouched;
    size_t taken = (size_t)(span_end(span) - untouched->start);
    span->zeroed_bytes = taken <= untouched->size ? min_size(taken, span->size) : 0;
    *untouched = (struct range){span_end(span), excess_over(untouched->size, taken)};
}

static ALWAYS_INLINE struct span *carve(struct heap *heap, struct span *hole, size_t lead,
                                        size_t size) {
    struct span *span = isolate(heap, &heap->holes[SPAN_WARM], hole, lead, size);
    span->state = SPAN_USED;
    span->flags = (struct span_flags){0};
    span->zeroed_bytes = span->slack = 0;
    atomic_store_explicit(&span->tag, 0, memory_order_relaxed);
    if (UNLIKELY(ranges_overlap(span_range(span), heap->untouched))) {
        take_untouched(heap, span);
    }
    heap->idle_bytes -= size;
    heap->used_bytes += size;
    heap->recent_peak = max_size(heap->recent_peak, heap->used_bytes);
    return span;
}

struct span *heap_carve(struct heap *heap, struct span *hole, size_t lead, size_t size) {
    return carve(heap, hole, lead, size);
}

struct span *heap_take(struct heap *heap, size_t size, size_t alignment) {
    assert(size >= MAP_PAGE && size % GRANULE == 0 && alignment >= GRANULE);
    if (UNLIKELY(heap->spare_count < 2) && !heap_reserve_spans(heap, 2)) {
        return NULL;
    }
    struct span *hole = holes_best_fit(&heap->holes[SPAN_WARM], size, alignment);
    return hole ? carve(heap, hole, hole_lead(hole, alignment), size) : NULL;
}

struct span *heap_give(struct heap *heap, struct span *span) {
    assert(span->state == SPAN_USED && is_well_placed(span) && span->size <= heap->used_bytes);
    heap->used_bytes -= span->size;
    heap->idle_bytes += span->size;
    make_hole(heap, span, SPAN_WARM);
    return span;
}

void heap_extend(struct heap *heap, struct span *span, size_t size) {
    join(heap, span, carve(heap, span->after, 0, size));
}

struct span *heap_split(struct heap *heap, struct span *span, size_t size) {
    assert(span->state == SPAN_USED && size > 0 && size < span->size);
    struct span *tail = take_spare(heap);
    span->size -= size;
    *tail = (struct span){.start = span_end(span),
                          .size = size,
                          .before = span,
                          .after = span->after,
                          .state = SPAN_USED};
    span->after->before = tail;
    span->after = tail;
    return tail;
}

static size_t unmapped_neighbours(const struct span *span) {
    return (size_t)(span->before->state == SPAN_UNMAPPED) + (span->after->state == SPAN_UNMAPPED);
}

struct span *heap_convert(struct heap *heap, struct span *hole, struct range part,
                          enum span_state state) {
    enum span_state was = hole->state;
    assert(state != SPAN_USED && state <= SPAN_FENCE);
    assert(was != state && ((uintptr_t)part.start | part.size) % GRANULE == 0);
    struct span *span =
        isolate(heap, &heap->holes[was], hole, (size_t)(part.start - hole->start), part.size);
    heap->idle_bytes += (state == SPAN_WARM ? part.size : 0) - (was == SPAN_WARM ? part.size : 0);
    if (was == SPAN_UNMAPPED) {
        heap->unmapped_holes += unmapped_neighbours(span) - 1;
    } else if (state == SPAN_UNMAPPED) {
        heap->unmapped_holes += 1 - unmapped_neighbours(span);
    }
    if (state == SPAN_FENCE) {
        span->state = SPAN_FENCE;
    } else {
        make_hole(heap, span, state);
    }
    return span;
}

bool heap_add_region(struct heap *heap, struct region *region) {
    if (!heap_reserve_spans(heap, 1)) {
        return false;
    }
    struct span *span = take_spare(heap);
    span->start = region->start;
    span->size = region->size;
    span->before = span->after = &region->fence;
    region->fence.before = region->fence.after = span;
    enum span_state state = regions_add(&heap->regions, region);
    heap->idle_bytes += state == SPAN_WARM ? span->size : 0;
    heap->unmapped_holes += state == SPAN_UNMAPPED;
    make_hole(heap, span, state);
    return true;
}

/* The bytes of a region in each state, up to its first used span. */
struct bytes_by_state {
    size_t bytes[SPAN_FENCE + 1];
};

static struct bytes_by_state count_bytes_by_state(const struct region *region) {
    struct bytes_by_state counts = {0};
    for (const struct span *span = region->fence.after;
         span != &region->fence && counts.bytes[SPAN_USED] == 0; span = span->after) {
        counts.bytes[span->state] += span->size;
    }
    return counts;
}

/* Adds the region to `removed`, unless some of its addresses are someone else's or stay mapped. */
static void remove_region(struct heap *heap, struct region *region, struct region **removed) {
    bool is_reusable = regions_remove(&heap->regions, region);
    for (struct span *span = region->fence.after; span != &region->fence; span = span->after) {
        if (span_is_hole(span)) {
            holes_remove(&heap->holes[span->state], span);
            heap->idle_bytes -= span->state == SPAN_WARM ? span->size : 0;
            heap->unmapped_holes -= span->state == SPAN_UNMAPPED;
        } else if (span->state == SPAN_USED && span->flags.has_tags) {
            record_free((void *)page_map_tags(heap->map, span->start));
        }
        is_reusable &= span->state != SPAN_FENCE;
        put_spare(heap, span);
    }
    heap->untouched = (struct range){0};
    heap->density = (struct density){0};
    page_map_discard(heap->map, region->start, region->size);
    if (is_reusable) {
        region->next = *removed;
        *removed = region;
    } else {
        record_free(region);
    }
}

struct region *heap_remove_free_regions(struct heap *heap, size_t keep) {
    struct region *removed = NULL;
    for (struct region *region = heap->regions.first, *next; region; region = next) {
        next = region->next;
        struct bytes_by_state counts = count_bytes_by_state(region);
        if (counts.bytes[SPAN_USED] == 0 &&
            counts.bytes[SPAN_WARM] <= excess_over(heap_held_bytes(heap), keep)) {
            remove_region(heap, region, &removed);
        }
    }
    return removed;
}

struct region *heap_remove_all_regions(struct heap *heap) {
    struct region *removed = NULL;
    while (heap->regions.first) {
        remove_region(heap, heap->regions.first, &removed);
    }
    return removed;
}
