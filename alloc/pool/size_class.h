/* Size classes, for the buffers that threads cache: steps of 64 bytes up to 2 KiB, then sixteen
 * classes to each doubling. Rounding wastes 6% at most, and nothing on the sizes that tensors
 * favour, which are small multiples of a power of two. */
#ifndef ALLOC_POOL_SIZE_CLASS_H
#define ALLOC_POOL_SIZE_CLASS_H

#include "alloc/compiler.h"

#include <stdbool.h>

/* Every buffer's address and size is a multiple of this. */
#define GRANULE ((size_t)64)
#define LARGEST_SLAB_SIZE (4 * KIB)
#define LARGEST_CLASS_SIZE (256 * KIB)

enum {
    CLASS_NONE = 0,
    LAST_SLAB_CLASS = 48,
    LAST_CLASS = 144,
    CLASS_COUNT = LAST_CLASS + 1,
    /* Buffers with a size or an alignment of their own, up to the largest class and past it. */
    CLASS_UNCACHED = 254,
    CLASS_LARGE = 255,
};

static inline bool is_cached_class(unsigned size_class) { return size_class - 1 < LAST_CLASS; }
static inline bool is_slab_class(unsigned size_class) { return size_class - 1 < LAST_SLAB_CLASS; }

/* `size` is from 1 to LARGEST_CLASS_SIZE. */
static inline unsigned class_of_size(size_t size) {
    size_t granules = (size - 1) / GRANULE;
    unsigned shift = highest_bit(granules | 16) - 4;
    return (shift << 4) + (unsigned)(granules >> shift) + 1;
}

static inline size_t class_size(unsigned size_class) {
    if (size_class <= 32) {
        return size_class * GRANULE;
    }
    unsigned index = size_class - 1;
    return ((index & 15) + 17) * GRANULE << ((index >> 4) - 1);
}

#endif
