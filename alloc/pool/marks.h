/* The pool's allocator_ops under a memory checker such as ASan or Valgrind. They replace the usual
 * ones, which therefore need no test for a checker.
 *
 * A whole region is marked as inaccessible when the pool gets it, and each buffer as accessible for
 * exactly its requested size. A gap follows each buffer, or an overrun would land in the next.
 * There is no resizing: the checkers' own realloc always moves a buffer, so that a stale pointer is
 * caught. */
#ifndef ALLOC_POOL_MARKS_H
#define ALLOC_POOL_MARKS_H

#include "alloc/pool/pool.h"

/* For a pool that has served nothing yet. */
void pool_start_marking(struct pool *pool, enum checker checker, bool is_over_a_pool);

#endif
