/* The pool's table under a memory checker. Being a table of its own, it costs the usual one
 * nothing.
 *
 * A region is forbidden from when it arrives, and a buffer is allowed for exactly its requested
 * size. Each is followed by a gap, or an overrun would land in the next. There is no resizing:
 * the checkers' own realloc always moves a buffer, so that a stale pointer is caught. */
#ifndef ALLOC_POOL_MARKS_H
#define ALLOC_POOL_MARKS_H

#include "alloc/pool/pool.h"

/* For a pool that has served nothing yet. */
void pool_start_marking(struct pool *pool, enum checker checker, bool is_over_a_pool);

#endif
