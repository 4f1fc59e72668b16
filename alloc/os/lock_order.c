/* Checks the lock order of lock.h, in builds with assertions. It finds an inversion on any run that
 * takes the two locks, and not only on the rare one that deadlocks. */
#include "alloc/os/lock.h"

#ifndef NDEBUG

static _Thread_local unsigned held[RANK_COUNT];
/* The fork handlers take every lock there is, one pool after another. */
static _Thread_local bool is_forking;

static bool holds_none_from(unsigned first_rank) {
    for (unsigned rank = first_rank; rank < RANK_COUNT; rank++) {
        if (held[rank] > 0) {
            return false;
        }
    }
    return true;
}

static bool follows_lock_order(enum lock_rank rank) {
    bool may_repeat = rank == RANK_THREAD_CACHE && held[RANK_CACHE_TABLE] > 0;
    bool is_in_a_report = rank == RANK_PROFILER || held[RANK_PROFILER] > 0;
    return (held[RANK_SOLITARY] == 0 || is_in_a_report) &&
           holds_none_from(may_repeat ? rank + 1 : rank);
}

void lock_order_enter(const struct lock *lock) {
    if (!is_forking) {
        assert(follows_lock_order(lock->rank));
        held[lock->rank]++;
    }
}

void lock_order_leave(const struct lock *lock) {
    if (!is_forking) {
        assert(held[lock->rank] > 0);
        held[lock->rank]--;
    }
}

bool thread_holds_no_lock(void) { return holds_none_from(0); }

static void begin_fork(void) { is_forking = true; }

static void end_fork(void) { is_forking = false; }

AT_LOAD(FORK_ORDER_CHECK) static void register_fork_handlers(void) {
    pthread_atfork(begin_fork, end_fork, end_fork);
}

#endif
