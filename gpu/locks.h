/* The GPU layer's locks. They guard bookkeeping only, and none is held across a driver call or
 * with another. They are static so that fork can take them all. */
#ifndef GPU_LOCKS_H
#define GPU_LOCKS_H

#include "alloc/os/lock.h"
#include "gpu/driver.h"

/* Before these come two for each device: one for its pools and one for its caches. */
enum { LOCK_OF_PINNED = 2 * MAX_DEVICES, LOCK_OF_DEFERRED, LOCK_COUNT };

extern struct padded_lock {
    _Alignas(CACHE_LINE) struct lock lock;
} gpu_locks[LOCK_COUNT];

static inline struct lock *lock_of_pools(int device) { return &gpu_locks[device].lock; }
static inline struct lock *lock_of_caches(int device) {
    return &gpu_locks[MAX_DEVICES + device].lock;
}

#endif
