/* Tags: a pool keeps the requested size of a buffer, and whose it is, for a wrapper above it. The
 * wrapper then needs no map and no lock of its own. A tag is written only by the thread that is
 * allocating or freeing the buffer, on a cache line that is the span's or the slab's alone.
 *
 * A span has its tag in its record. A slab gets an array of them, one for each granule, when the
 * first of its slots is tagged. */
#ifndef ALLOC_POOL_TAGS_H
#define ALLOC_POOL_TAGS_H

#include "alloc/pool/pool.h"

/* A tag is the size above the owner's number. That counts from 1, so that 0 is no tag. */
enum { TAG_OWNER_BITS = 3, TAG_OWNERS = (1 << TAG_OWNER_BITS) - 1 };

_Static_assert(LARGEST_SLAB_SIZE << TAG_OWNER_BITS <= UINT16_MAX,
               "a slot's tag must hold its size");

/* A number to tag this pool's buffers with, or 0 if all are taken. */
unsigned tags_take_owner(struct pool *pool);
/* The next owner of a number must not inherit buffers that were never freed, so clear them first.
 */
void tags_clear_all(struct pool *pool, unsigned owner);
void tags_give_up_owner(struct pool *pool, unsigned owner);

/* Visits each buffer that has one of the owner's tags, with the heap locked, for as long as `visit`
 * returns true. Returns whether it always did. */
typedef bool (*tag_visitor)(void *context, void *ptr, size_t size);
bool tags_visit(struct pool *pool, unsigned owner, tag_visitor visit, void *context);

/* Gives the slab of a live slot its array. False if there is no memory for that. */
bool tags_make(struct pool *pool, const void *slot);

static inline size_t tag_of(unsigned owner, size_t size) { return size << TAG_OWNER_BITS | owner; }

static inline size_t tagged_size(size_t tag, unsigned owner) {
    return (tag & TAG_OWNERS) == owner ? tag >> TAG_OWNER_BITS : 0;
}

static inline size_t granule_in_page(const void *ptr) {
    return (uintptr_t)ptr % MAP_PAGE / GRANULE;
}

/* Tags a live buffer of the given class. False if it is a slot whose slab has no array yet. */
static ALWAYS_INLINE bool tags_try_set(struct pool *pool, const void *ptr, unsigned size_class,
                                       size_t tag) {
    if (!is_slab_class(size_class)) {
        atomic_store_explicit(&page_map_span(&pool->map, ptr, size_class)->tag, tag,
                              memory_order_relaxed);
        return true;
    }
    slot_tag *tags = page_map_tags(&pool->map, ptr);
    if (LIKELY(tags)) {
        atomic_store_explicit(&tags[granule_in_page(ptr)], (uint16_t)tag, memory_order_relaxed);
    }
    return tags != NULL;
}

/* False if there is no memory for the tag, which cannot happen to a buffer that has had one. */
static inline bool tags_set(struct pool *pool, const void *ptr, size_t tag) {
    unsigned size_class = page_map_class(&pool->map, ptr);
    return tags_try_set(pool, ptr, size_class, tag) ||
           (tags_make(pool, ptr) && tags_try_set(pool, ptr, size_class, tag));
}

/* The size in the owner's tag on `ptr`, or 0 if there is none. With `clear`, it takes that tag off.
 * Safe on any address, given its class. */
static ALWAYS_INLINE size_t tags_read(struct pool *pool, const void *ptr, unsigned size_class,
                                      unsigned owner, bool clear) {
    size_t size = 0;
    if (is_slab_class(size_class)) {
        slot_tag *tags = page_map_tags(&pool->map, ptr);
        if (LIKELY(tags && (uintptr_t)ptr % GRANULE == 0)) {
            slot_tag *tag = &tags[granule_in_page(ptr)];
            size = tagged_size(atomic_load_explicit(tag, memory_order_relaxed), owner);
            if (clear && LIKELY(size > 0)) {
                atomic_store_explicit(tag, 0, memory_order_relaxed);
            }
        }
    } else if (LIKELY(size_class != CLASS_NONE)) {
        struct span *span = page_map_span(&pool->map, ptr, size_class);
        if (LIKELY(span && span->start == ptr)) {
            size = tagged_size(atomic_load_explicit(&span->tag, memory_order_relaxed), owner);
            if (clear && LIKELY(size > 0)) {
                atomic_store_explicit(&span->tag, 0, memory_order_relaxed);
            }
        }
    }
    return size;
}

#endif
