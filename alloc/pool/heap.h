/* The heap: a pool's regions cut into spans, under one lock, which every function here needs.
 *
 * Holes are warm, cold or unmapped, and merge only with their own kind. So the usual allocation is
 * a best fit among warm holes that never has to ask which pages are in memory. The rest is
 * elsewhere: growth.c for when no warm hole fits, release.c for giving pages back, slab.c for small
 * buffers.
 */
#ifndef ALLOC_POOL_HEAP_H
#define ALLOC_POOL_HEAP_H

#include "alloc/os/lock.h"
#include "alloc/pool/density.h"
#include "alloc/pool/holes.h"
#include "alloc/pool/page_map.h"
#include "alloc/pool/region.h"

struct heap {
    struct lock lock;
    size_t used_bytes;  /* in buffers and slabs, cached ones included */
    size_t idle_bytes;  /* in warm holes */
    size_t recent_peak; /* of used_bytes, since decay last looked */
    size_t older_peak;  /* before that, as far back as decay remembers */
    size_t free_slot_bytes;
    struct span *spare_spans;
    size_t spare_count;
    struct page_map *map;
    struct range untouched; /* freshly mapped pages that no buffer has had, and so are zeros */
    struct holes holes[HOLE_KINDS];
    size_t unmapped_holes;
    struct span *open_slabs[LAST_SLAB_CLASS + 1];
    struct regions regions;
    struct density density;
    double move_debt; /* page moves that time has not yet made up for */
    double move_debt_time;
};

/* The most that the program has needed lately. The heap tries to hold little more than this. */
static inline size_t heap_demand(const struct heap *heap) {
    return max_size(heap->recent_peak, heap->older_peak);
}

static inline size_t heap_held_bytes(const struct heap *heap) {
    return heap->used_bytes + heap->idle_bytes;
}

/* Pages are moved and released in aligned units of this size where possible. A move can leave a
 * kernel mapping for each unit, so units grow with the heap, and their number does not. */
static inline size_t heap_unit(const struct heap *heap) {
    enum { UNITS_IN_DEMAND = 1024 };
    size_t unit = max_size(heap_demand(heap) / UNITS_IN_DEMAND, heap->regions.chunk_size);
    return (size_t)1 << highest_bit(unit);
}

/* Takes a span from a warm hole, or returns NULL. `size` is a multiple of GRANULE and at least
 * MAP_PAGE. The span is not yet in the page map. */
struct span *heap_take(struct heap *heap, size_t size, size_t alignment);
/* The same from `lead` bytes into a given warm hole that fits. Needs two spare records. */
struct span *heap_carve(struct heap *heap, struct span *hole, size_t lead, size_t size);
/* Makes a used span, no longer in the page map, part of a warm hole, which it returns. */
struct span *heap_give(struct heap *heap, struct span *span);

/* Adds the first `size` bytes of the warm hole after a used span to it. Needs two spare records. */
void heap_extend(struct heap *heap, struct span *span, size_t size);
/* Cuts the last `size` bytes off a used span, as a used span. Needs a spare record. */
struct span *heap_split(struct heap *heap, struct span *span, size_t size);

/* Takes in a region from region_new. Fails only for want of a record. */
bool heap_add_region(struct heap *heap, struct region *region);
/* Unlists the regions that have nothing in use, as long as the heap still holds `keep` bytes
 * without them, and returns them chained by `next`. */
struct region *heap_remove_free_regions(struct heap *heap, size_t keep);
/* The same for every region, in use or not. */
struct region *heap_remove_all_regions(struct heap *heap);

/* ---- For growth.c and release.c ---- */

/* Makes sure of `count` spare records, so that the steps that follow cannot fail halfway. */
bool heap_reserve_spans(struct heap *heap, size_t count);
/* Frees spare records past `keep`. */
void heap_drop_spare_spans(struct heap *heap, size_t keep);
/* Records that part of a hole has changed state, and merges it with holes of that kind. Needs two
 * spare records. Returns the span that then holds that part. */
struct span *heap_convert(struct heap *heap, struct span *hole, struct range part,
                          enum span_state state);

#endif
