#include "alloc/pool/release.h"

#include "alloc/os/os.h"

/* The kernel refuses to discard a page that its last user left locked; under mlockall, all. */
enum { MAX_REFUSALS = 16 };
/* The share of the address space still free that the heap may keep mapped for reuse. */
enum { SPARE_ADDRESS_SHARE = 16 };
/* How many of the largest holes are looked at for one that breaks up no huge page. */
enum { RELEASE_CANDIDATES = 48 };

bool heap_unmap(struct heap *heap, struct span *hole, struct range part) {
    bool joins_another = (part.start == hole->start && hole->before->state == SPAN_UNMAPPED) ||
                         (range_end(part) == span_end(hole) && hole->after->state == SPAN_UNMAPPED);
    if ((!joins_another && heap->unmapped_holes >= MAX_UNMAPPED_HOLES) ||
        !heap_reserve_spans(heap, 2) || !pages_unmap(&heap->regions, part, hole->state)) {
        return false;
    }
    heap_convert(heap, hole, part, SPAN_UNMAPPED);
    /* Or the map would come to have entries in memory for every address that was ever used. */
    page_map_discard(heap->map, part.start, part.size);
    return true;
}

static bool cool(struct heap *heap, struct span *hole, struct range part) {
    bool cooled = pages_cool(&heap->regions, part);
    if (cooled) {
        heap_convert(heap, hole, part, SPAN_COLD);
    }
    return cooled;
}

/* For a hole that has no whole chunk, and so lies in one or two: its larger part. */
static struct range part_in_one_chunk(const struct heap *heap, const struct span *hole) {
    size_t first = min_size(hole_lead(hole, heap->regions.chunk_size), hole->size);
    return first > hole->size / 2 ? (struct range){hole->start, first}
                                  : (struct range){hole->start + first, hole->size - first};
}

/* Collapsing a chunk copies all of it, which takes as long as some dozens of moves. So from
 * `largest` down, this looks for a hole whose release will not lead to another collapse. */
static struct span *cheapest_to_release(const struct heap *heap, struct span *largest,
                                        size_t smallest) {
    struct span *in_released_chunk = NULL;
    struct span *hole = largest;
    for (unsigned i = 0; hole && hole->size >= smallest && i < RELEASE_CANDIDATES; i++) {
        if (aligned_part(span_range(hole), heap->regions.chunk_size).size > 0) {
            return hole;
        }
        if (!in_released_chunk &&
            pages_are_partly_released(&heap->regions, part_in_one_chunk(heap, hole).start)) {
            in_released_chunk = hole;
        }
        hole = holes_next_smaller(&heap->holes[SPAN_WARM], hole);
    }
    return in_released_chunk ? in_released_chunk : largest;
}

/* About `bytes` of a hole, in the largest units that it has. */
static struct range part_to_release(const struct heap *heap, const struct span *hole,
                                    size_t bytes) {
    size_t units[] = {heap_unit(heap), heap->regions.chunk_size};
    for (size_t i = 0; i < 2; i++) {
        struct range part = aligned_part(span_range(hole), units[i]);
        if (part.size > 0) {
            /* Buffers are carved from the front, so keep that. */
            size_t size = round_up(min_size(part.size, bytes), units[i]);
            return (struct range){range_end(part) - size, size};
        }
    }
    return aligned_part(part_in_one_chunk(heap, hole), os_page_size());
}

size_t heap_release(struct heap *heap, size_t bytes, size_t smallest) {
    /* A hole of two pages has a whole page in it, so every round makes progress. */
    smallest = max_size(smallest, 2 * os_page_size());
    size_t released = 0;
    const struct span *refused = NULL;
    unsigned refusals = 0;
    while (released < bytes && heap->regions.can_discard && refusals < MAX_REFUSALS) {
        struct span *largest = holes_next_smaller(&heap->holes[SPAN_WARM], refused);
        if (!largest || largest->size < smallest || !heap_reserve_spans(heap, 2)) {
            break;
        }
        /* After a refusal it goes strictly by size, which is how it passes the refused holes. */
        struct span *hole = refusals == 0 ? cheapest_to_release(heap, largest, smallest) : largest;
        struct range part = part_to_release(heap, hole, bytes - released);
        /* Unmapping a few pages costs a kernel mapping, so it is only for those that are locked. */
        bool is_whole = aligned_part(part, heap->regions.chunk_size).size > 0;
        if (is_whole ? heap_unmap(heap, hole, part) || cool(heap, hole, part)
                     : cool(heap, hole, part) || heap_unmap(heap, hole, part)) {
            released += part.size;
        } else {
            refused = hole == largest ? hole : NULL;
            refusals++;
        }
    }
    return released;
}

static size_t cold_bytes(const struct heap *heap) {
    return heap->regions.mapped_bytes - heap_held_bytes(heap);
}

void heap_unmap_cold(struct heap *heap, size_t keep) {
    bool is_limited = heap->regions.address_budget != SIZE_MAX;
    size_t unit = is_limited ? os_page_size() : heap->regions.chunk_size;
    const struct span *skipped = NULL;
    unsigned refusals = 0;
    while (heap->regions.can_map_on_demand && cold_bytes(heap) > keep && refusals < MAX_REFUSALS) {
        struct span *hole = holes_next_smaller(&heap->holes[SPAN_COLD], skipped);
        if (!hole || hole->size < max_size(unit, WORTHWHILE_HOLE / 2)) {
            break;
        }
        struct range part = aligned_part(span_range(hole), unit);
        if (part.size == 0 || !heap_unmap(heap, hole, part)) {
            skipped = hole;
            refusals += part.size > 0;
        }
    }
}

void heap_spare_address_space(struct heap *heap) {
    const struct regions *regions = &heap->regions;
    if (regions->address_budget == SIZE_MAX) {
        return;
    }
    size_t allowed =
        max_size(excess_over(regions->address_budget, heap->used_bytes) / SPARE_ADDRESS_SHARE,
                 2 * regions->chunk_size);
    heap_release(heap, excess_over(heap->idle_bytes, allowed), WORTHWHILE_HOLE);
    heap_unmap_cold(heap, excess_over(allowed, heap->idle_bytes));
}

size_t heap_absent_bytes(const struct heap *heap) {
    size_t absent = 0;
    for (const struct span *hole = NULL;
         (hole = holes_next_smaller(&heap->holes[SPAN_WARM], hole)) &&
         hole->size >= WORTHWHILE_HOLE;) {
        struct range pages = aligned_part(span_range(hole), os_page_size());
        absent += pages.size - os_resident_bytes(pages.start, pages.size);
    }
    return absent;
}
