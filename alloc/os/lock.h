/* The library's one kind of lock.
 *
 * Lock order:
 *
 *     profiler -> pool registry -> a pool's cache table -> thread caches -> depot -> heap
 *              -> jemalloc's own
 *
 * A tracker's lock and those of listed_lock.h and gpu/locks.h are leaves: they are
 * held with no other. No lock is held across a call to an upstream allocator or to a user's
 * callback, so wrappers stack in any order.
 * Every lock is taken before fork() and dropped after it, in the parent and in the child.
 *
 * Nor is one held across a call to the CUDA driver, which may block. For that gpu/ has three
 * mutexes, which a forked child never reaches: the defaults' -> the devices', and the captures'.
 *
 * A waiter spins briefly, since most critical sections are short, and then sleeps on a futex. Some
 * do make system calls, and any holder can lose its core. */
#ifndef ALLOC_LOCK_H
#define ALLOC_LOCK_H

#include "alloc/compiler.h"
#include "alloc/os/os.h"

#include <stdatomic.h>
#include <stdbool.h>

/* Fork runs the handlers that were registered last first, so these go against the lock order. */
#define AT_LOAD(order) __attribute__((constructor(order)))
#define FORK_ORDER_POOLS 201
#define FORK_ORDER_PROFILER 202

enum { LOCK_FREE, LOCK_HELD, LOCK_HELD_WITH_SLEEPERS };

/* Zero is unlocked. */
struct lock {
    atomic_uint state;
};

/* For polling a condition that no lock guards: waits longer as `attempt` counts up from 0. */
void back_off(unsigned attempt);

void lock_acquire_contended(struct lock *lock);

static inline bool lock_try(struct lock *lock) {
    unsigned expected = LOCK_FREE;
    return atomic_compare_exchange_strong_explicit(&lock->state, &expected, LOCK_HELD,
                                                   memory_order_acquire, memory_order_relaxed);
}

static inline void lock_acquire(struct lock *lock) {
    if (UNLIKELY(!lock_try(lock))) {
        lock_acquire_contended(lock);
    }
}

static inline void lock_release(struct lock *lock) {
    if (UNLIKELY(atomic_exchange_explicit(&lock->state, LOCK_FREE, memory_order_release) ==
                 LOCK_HELD_WITH_SLEEPERS)) {
        os_wake_one(&lock->state);
    }
}

/* Drops a held lock for long enough that a waiter gets it, then takes it again. */
void lock_yield(struct lock *lock);

#endif
