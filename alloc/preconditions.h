/* What the slots of an allocator may assume, as a test for their assertions. */
#ifndef ALLOC_PRECONDITIONS_H
#define ALLOC_PRECONDITIONS_H

#include "alloc/allocator.h"

#include <stdint.h>

/* The public calls refuse any other request with an error, so one that fails this test inside a
 * slot is a bug in the library. */
static inline bool is_checked_request(const ta_allocator *self, size_t size, size_t alignment) {
    return size > 0 && size <= PTRDIFF_MAX && alignment >= self->default_alignment &&
           (alignment & (alignment - 1)) == 0;
}

#endif
