#include "numpy_cache.h"

#include <stdint.h>

enum { CACHED_SIZES = 1024, BUFFERS_OF_A_SIZE = 7, ALIGNMENT = 64 };

static numpy_release release;
static struct {
    size_t count;
    void *buffers[BUFFERS_OF_A_SIZE];
} cached[CACHED_SIZES];

void *numpy_cache_take(size_t size) {
    bool found = size < CACHED_SIZES && cached[size].count > 0;
    return found ? cached[size].buffers[--cached[size].count] : NULL;
}

/* Asking whose buffer it is would cost half of what the cache saves. So one that is older than the
 * install may be reused too, if it is aligned as ours are. */
bool numpy_cache_keep(void *ptr, size_t size) {
    bool kept = release && size < CACHED_SIZES && cached[size].count < BUFFERS_OF_A_SIZE && ptr &&
                (uintptr_t)ptr % ALIGNMENT == 0;
    if (kept) {
        cached[size].buffers[cached[size].count++] = ptr;
    }
    return kept;
}

void numpy_cache_empty(void) {
    for (size_t size = 0; release && size < CACHED_SIZES; size++) {
        while (cached[size].count > 0) {
            release(numpy_cache_take(size), size);
        }
    }
}

void numpy_cache_use(numpy_release function) {
    numpy_cache_empty();
    release = function;
}
