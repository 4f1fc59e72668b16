#include "alloc/pool/blocks.h"

#include "alloc/pool/slab.h"

struct block_request request_for_class(unsigned size_class) {
    if (size_class <= LAST_SLAB_CLASS) {
        return (struct block_request){size_class, slab_size(size_class), MAP_PAGE};
    }
    return (struct block_request){size_class, class_size(size_class), GRANULE};
}

void *block_from_span(struct heap *heap, struct span *span, unsigned size_class) {
    if (size_class <= LAST_SLAB_CLASS) {
        slab_make(heap, span, size_class);
    } else {
        page_map_set(heap->map, span->start, size_class, span);
    }
    return span->start;
}

size_t blocks_take(struct heap *heap, unsigned size_class, void **blocks, size_t count) {
    size_t taken = 0;
    for (;;) {
        if (size_class <= LAST_SLAB_CLASS) {
            taken += slab_take(heap, size_class, blocks + taken, count - taken);
        }
        if (taken == count) {
            return taken;
        }
        struct block_request request = request_for_class(size_class);
        struct span *span = heap_take(heap, request.span_size, request.span_alignment);
        if (!span) {
            return taken;
        }
        void *block = block_from_span(heap, span, size_class);
        if (size_class <= LAST_SLAB_CLASS) {
            slab_open(heap, span, size_class);
        } else {
            blocks[taken++] = block;
        }
    }
}

void blocks_give(struct heap *heap, unsigned size_class, void *const *blocks, size_t count) {
    if (size_class <= LAST_SLAB_CLASS) {
        slab_give(heap, size_class, blocks, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        struct span *span = page_map_span(heap->map, blocks[i], size_class);
        page_map_clear(heap->map, blocks[i]);
        heap_give(heap, span);
    }
}
