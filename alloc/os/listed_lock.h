/* A lock of an allocator's own, listed so that fork can take it. For allocators that live long:
 * making and destroying one takes a lock that the whole process shares. */
#ifndef ALLOC_OS_LISTED_LOCK_H
#define ALLOC_OS_LISTED_LOCK_H

#include "alloc/os/lock.h"

struct listed_lock {
    struct lock lock;
    void (*in_child)(void *owner);
    void *owner;
    struct listed_lock *next;
    struct listed_lock **link; /* what points at it */
};

/* `in_child`, if not NULL, runs in a forked child with the lock held. */
void listed_lock_init(struct listed_lock *self, void (*in_child)(void *owner), void *owner);
void listed_lock_destroy(struct listed_lock *self);

#endif
