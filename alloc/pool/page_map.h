/* From a buffer's address to its size class and span, in two loads and with no lock.
 *
 * A slab is entered under each of its 4 KiB pages. Any other buffer is entered under the page
 * where it starts, which is its alone, because it is at least a page long. Large buffers
 * have their spans in a coarser table, so that one at a new address does not fault in a page of the
 * map. */
#ifndef ALLOC_POOL_PAGE_MAP_H
#define ALLOC_POOL_PAGE_MAP_H

#include "alloc/compiler.h"
#include "alloc/pool/size_class.h"
#include "alloc/pool/span.h"

#include <stdatomic.h>

#define MAP_PAGE (4 * KIB)
#define MAP_LEAF_REACH GIB
#define MAP_REACH ((size_t)1 << 48)

typedef _Atomic uint16_t slot_tag;

/* Classes are apart from spans so that the cached free, which needs only them, stays in cache. */
struct page_leaf {
    _Atomic uint8_t classes[MAP_LEAF_REACH / MAP_PAGE];
    struct span *spans[MAP_LEAF_REACH / MAP_PAGE + MAP_LEAF_REACH / LARGEST_CLASS_SIZE];
    /* For a page of a slab that has tags, those of the page's granules. See tags.h. */
    _Atomic(slot_tag *) tags[MAP_LEAF_REACH / MAP_PAGE];
};

/* Zero is empty. Only the parts that get used take up memory. */
struct page_map {
    _Atomic(struct page_leaf *) leaves[MAP_REACH / MAP_LEAF_REACH];
};

/* Makes the leaves for a range, which last as long as the map. Needs no lock. */
bool page_map_cover(struct page_map *map, const char *start, size_t size);
/* Gives back the memory behind the entries of a range that has no buffers. */
void page_map_discard(struct page_map *map, const char *start, size_t size);
void page_map_destroy(struct page_map *map);

static inline struct page_leaf *page_leaf_of(struct page_map *map, const void *ptr) {
    return atomic_load_explicit(&map->leaves[(uintptr_t)ptr % MAP_REACH / MAP_LEAF_REACH],
                                memory_order_acquire);
}

static inline size_t page_index(const void *ptr) {
    return (uintptr_t)ptr % MAP_LEAF_REACH / MAP_PAGE;
}

static inline size_t span_index(const void *ptr, unsigned size_class) {
    size_t coarse =
        MAP_LEAF_REACH / MAP_PAGE + (uintptr_t)ptr % MAP_LEAF_REACH / LARGEST_CLASS_SIZE;
    return size_class == CLASS_LARGE ? coarse : page_index(ptr);
}

/* Safe on any address. */
static inline unsigned page_map_class(struct page_map *map, const void *ptr) {
    struct page_leaf *leaf = page_leaf_of(map, ptr);
    return LIKELY(leaf)
               ? atomic_load_explicit(&leaf->classes[page_index(ptr)], memory_order_relaxed)
               : CLASS_NONE;
}

/* For an address that has a class. */
static inline struct span *page_map_span(struct page_map *map, const void *ptr,
                                         unsigned size_class) {
    return page_leaf_of(map, ptr)->spans[span_index(ptr, size_class)];
}

static inline struct span *page_map_slab(struct page_map *map, const void *slot) {
    return page_leaf_of(map, slot)->spans[page_index(slot)];
}

static inline slot_tag *page_map_tags(struct page_map *map, const void *slot) {
    return atomic_load_explicit(&page_leaf_of(map, slot)->tags[page_index(slot)],
                                memory_order_acquire);
}

/* These are for a covered address, with the heap locked. */
static inline void page_map_set(struct page_map *map, const void *ptr, unsigned size_class,
                                struct span *span) {
    struct page_leaf *leaf = page_leaf_of(map, ptr);
    leaf->spans[span_index(ptr, size_class)] = span;
    atomic_store_explicit(&leaf->classes[page_index(ptr)], (uint8_t)size_class,
                          memory_order_relaxed);
}

static inline void page_map_set_tags(struct page_map *map, const void *page, slot_tag *tags) {
    atomic_store_explicit(&page_leaf_of(map, page)->tags[page_index(page)], tags,
                          memory_order_release);
}

static inline void page_map_clear(struct page_map *map, const void *ptr) {
    atomic_store_explicit(&page_leaf_of(map, ptr)->classes[page_index(ptr)], CLASS_NONE,
                          memory_order_relaxed);
}

#endif
