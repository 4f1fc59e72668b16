/* A few freed buffers of each small size, kept for NumPy's next arrays.
 *
 * NumPy's own handler has such a cache, and an op on a tiny array is so quick that it depends on
 * it: the pool's thread cache reads about ten cache lines, which makes that op a tenth slower.
 * The GIL guards this cache, as it does NumPy's. */
#ifndef PYTHON_NATIVE_NUMPY_CACHE_H
#define PYTHON_NATIVE_NUMPY_CACHE_H

#include <stdbool.h>
#include <stddef.h>

typedef void (*numpy_release)(void *ptr, size_t size);

/* Empties the cache, and turns it on with the function that frees its buffers, or off with NULL. */
void numpy_cache_use(numpy_release function);

/* Frees what it holds. To the allocator those buffers are live, so do this before reading figures.
 */
void numpy_cache_empty(void);

/* A buffer that was requested with exactly this size, or NULL. */
void *numpy_cache_take(size_t size);

/* False if the caller must free the buffer itself. `ptr` may be NULL. */
bool numpy_cache_keep(void *ptr, size_t size);

#endif
