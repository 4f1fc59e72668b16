#ifndef ALLOC_HOST_HOST_H
#define ALLOC_HOST_HOST_H

#include <tensalloc/allocator.h>

/* If `allocator` is what ta_host() returns when it cannot start, records why and returns true. */
bool host_explain_failure(const ta_allocator *allocator);

#endif
