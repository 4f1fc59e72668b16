/* Allocating and freeing: each request goes to a thread's cache or to the heap. */
#ifndef ALLOC_POOL_ALLOCATE_H
#define ALLOC_POOL_ALLOCATE_H

#include "alloc/pool/pool.h"

/* Slots of the pool's table. A pool ignores streams. */
void *pool_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream);
void *pool_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment);
void pool_deallocate(ta_allocator *self, void *ptr, ta_stream stream);

/* Frees what is past the first `keep` bytes of an uncached buffer's span. Call it with no lock
 * held. */
void pool_free_span_from(struct pool *pool, struct span *span, size_t keep);

/* The size of the span for a buffer that no cache will hold. Buffers of a power-of-two size, laid
 * end to end, would meet in the same cache sets when a kernel streams through several. So each
 * takes 17 more cache lines a MiB. Being in proportion keeps two buffers fitting the hole left by
 * one of twice their size. */
static inline size_t uncached_span_size(size_t size) {
    size_t stagger = round_down(size / (MIB / CACHE_LINE) * 17, GRANULE);
    return max_size(round_up(size, GRANULE) + stagger, MAP_PAGE);
}

static inline unsigned uncached_class(size_t span_size) {
    return span_size > LARGEST_CLASS_SIZE ? CLASS_LARGE : CLASS_UNCACHED;
}

/* The span of an uncached buffer, or NULL with the error set. */
static inline struct span *pool_uncached_span(struct pool *pool, const void *ptr,
                                              unsigned size_class) {
    struct span *span =
        size_class >= CLASS_UNCACHED ? page_map_span(&pool->map, ptr, size_class) : NULL;
    if (UNLIKELY(!span || span->start != ptr)) {
        allocator_foreign_pointer(&pool->base, ptr);
        return NULL;
    }
    return span;
}

#endif
