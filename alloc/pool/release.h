/* Giving idle pages and address space back to the system. Under the heap's lock. */
#ifndef ALLOC_POOL_RELEASE_H
#define ALLOC_POOL_RELEASE_H

#include "alloc/pool/heap.h"

/* Releasing a smaller hole breaks up a huge page for next to nothing. */
#define WORTHWHILE_HOLE (64 * KIB)

/* Gives back the pages of about `bytes` of the warm holes of `smallest` bytes and up. It takes
 * whole chunks first, and breaks up as few huge pages as it can. Returns how much, which is less if
 * there are no more such holes or the kernel refuses. */
size_t heap_release(struct heap *heap, size_t bytes, size_t smallest);

/* Unmaps whole pages of a warm or cold hole, which also drops their attributes. False, with nothing
 * changed, if they are not mapped on demand or that would take too many kernel mappings. */
bool heap_unmap(struct heap *heap, struct span *hole, struct range part);

/* Unmaps cold holes, largest first, until at most `keep` bytes are cold. The kernel can then forget
 * the mappings that moves have left there. */
void heap_unmap_cold(struct heap *heap, size_t keep);

/* Where address space is limited, gives back what the rest of the process may need of it. */
void heap_spare_address_space(struct heap *heap);

/* The bytes of warm holes that are not in memory after all, mostly because nobody touched them. */
size_t heap_absent_bytes(const struct heap *heap);

#endif
