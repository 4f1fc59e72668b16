/* Blocks: what the heap hands out. One is a slot of a slab or a span of its own, by its class.
 * Under the heap's lock. */
#ifndef ALLOC_POOL_BLOCKS_H
#define ALLOC_POOL_BLOCKS_H

#include "alloc/pool/heap.h"

/* What to take from the heap to serve a class, or an uncached buffer. */
struct block_request {
    unsigned size_class;
    size_t span_size;
    size_t span_alignment;
};

struct block_request request_for_class(unsigned size_class);

/* Enters a span taken for `size_class` in the page map, and returns its first block. If it is a
 * slab, the caller has all of its slots. */
void *block_from_span(struct heap *heap, struct span *span, unsigned size_class);

/* Takes up to `count` blocks from warm memory, and returns how many. */
size_t blocks_take(struct heap *heap, unsigned size_class, void **blocks, size_t count);

void blocks_give(struct heap *heap, unsigned size_class, void *const *blocks, size_t count);

#endif
