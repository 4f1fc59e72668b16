/* Resizing. A buffer shrinks in place, and grows into the holes after it. If something is in its
 * way, its pages are moved elsewhere, or it is copied if it is small. One that has grown before
 * then gets slack, so that the cost of growing in steps stays in proportion to the final size. */
#ifndef ALLOC_POOL_RESIZE_H
#define ALLOC_POOL_RESIZE_H

#include "alloc/pool/pool.h"

/* The resize slot of the pool's table. */
void *pool_resize(ta_allocator *self, void *ptr, struct resize request);

#endif
