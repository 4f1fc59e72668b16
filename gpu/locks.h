/* The GPU layer's locks. They guard bookkeeping only, and none is held across a driver call.
 *
 * They are leaves in the lock order: a thread that holds one takes no other. The one exception is
 * the fork handler, which takes them all in index order so that the child finds none held. That is
 * why they are in a static array, shared by allocators, and not inside each allocator. */
#ifndef GPU_LOCKS_H
#define GPU_LOCKS_H

#include "alloc/os/lock.h"
#include "gpu/driver.h"

#include <assert.h>

/* The array starts with a lock for each device's pools, then one for each device's caches. */
enum { LOCK_OF_PINNED = 2 * MAX_DEVICES, LOCK_OF_DEFERRED, LOCK_COUNT };

extern struct padded_lock {
    _Alignas(CACHE_LINE) struct lock lock;
} gpu_locks[LOCK_COUNT];

static inline struct lock *lock_of_pools(int device) {
    assert(device >= 0 && device < MAX_DEVICES);
    return &gpu_locks[device].lock;
}

static inline struct lock *lock_of_caches(int device) {
    assert(device >= 0 && device < MAX_DEVICES);
    return &gpu_locks[MAX_DEVICES + device].lock;
}

#endif
