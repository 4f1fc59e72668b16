/* Clearing memory for calloc without making more of it resident. */
#ifndef ALLOC_POOL_ZEROING_H
#define ALLOC_POOL_ZEROING_H

#include "alloc/pool/pool.h"

/* Zeroes part of a live buffer. Pages that are not in memory stay out of it. It takes no lock. */
void pool_clear(struct pool *pool, char *start, size_t size);

#endif
