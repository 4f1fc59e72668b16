/* Allocating and growing buffers when warm holes will not do. Under the heap's lock. */
#ifndef ALLOC_POOL_GROWTH_H
#define ALLOC_POOL_GROWTH_H

#include "alloc/pool/heap.h"

/* What is left for the caller to know and do. Start it at zero. */
struct growth {
    bool refused; /* the system would not map the pages, and the error is set */
    /* Pass these to os_collapse once the lock is dropped, unless they are empty. */
    struct range to_collapse;
    char *dense_chunk;
};

/* As heap_take, but from any kind of hole. NULL if it was refused or needs another region. */
struct span *heap_take_cold(struct heap *heap, size_t size, size_t alignment,
                            struct growth *growth);

/* Makes a used span `size` bytes long where it is. False if the holes after it are too small. */
bool heap_grow_in_place(struct heap *heap, struct span *span, size_t size, struct growth *growth);

/* Whether heap_relocate would save enough copying to be worth a try. */
bool heap_can_relocate(const struct heap *heap, const struct span *span);
/* Moves the pages of a used span into a new one of `size` bytes, which is more, and frees the old
 * one. The page map is left to the caller. On failure it returns NULL and the old span is
 * intact. If `growth->refused` is then still false, adding a region and trying again may work. */
struct span *heap_relocate(struct heap *heap, struct span *span, size_t size,
                           struct growth *growth);

#endif
