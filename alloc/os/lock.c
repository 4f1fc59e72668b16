#include "alloc/os/lock.h"

#include <sched.h>

enum { SPINNING_ATTEMPTS = 4, YIELDING_ATTEMPTS = 4, FIRST_SPIN = 64, MOST_DOUBLINGS = 6 };
static const double NAP_SECONDS = 50e-6;

static void relax_cpu(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#else
    atomic_signal_fence(memory_order_seq_cst);
#endif
}

void back_off(unsigned attempt) {
    if (attempt < SPINNING_ATTEMPTS) {
        /* Staying away lets the holder run several operations on warm cache lines. */
        for (unsigned spins = (unsigned)FIRST_SPIN << attempt; spins > 0; spins--) {
            relax_cpu();
        }
    } else if (attempt < SPINNING_ATTEMPTS + YIELDING_ATTEMPTS) {
        sched_yield();
    } else {
        /* Unlike a yield, a sleep also lets a holder of lower priority run. */
        size_t naps = attempt - SPINNING_ATTEMPTS - YIELDING_ATTEMPTS;
        os_sleep(NAP_SECONDS * (1 << min_size(naps, MOST_DOUBLINGS)));
    }
}

static bool spin_for(struct lock *lock, unsigned held_state) {
    for (unsigned attempt = 0; attempt < SPINNING_ATTEMPTS; attempt++) {
        back_off(attempt);
        unsigned state = atomic_load_explicit(&lock->state, memory_order_relaxed);
        if (state == LOCK_FREE &&
            atomic_compare_exchange_strong(&lock->state, &state, held_state)) {
            return true;
        }
    }
    return false;
}

void lock_acquire_contended(struct lock *lock) {
    lock_order_enter(lock);
    /* A thread that has slept cannot tell whether it was the last sleeper, so it assumes not. */
    for (unsigned held_state = LOCK_HELD; !spin_for(lock, held_state);
         held_state = LOCK_HELD_WITH_SLEEPERS) {
        if (atomic_exchange(&lock->state, LOCK_HELD_WITH_SLEEPERS) == LOCK_FREE) {
            return;
        }
        os_wait_while(&lock->state, LOCK_HELD_WITH_SLEEPERS);
    }
}

void lock_yield(struct lock *lock) {
    lock_release(lock);
    os_sleep(2 * NAP_SECONDS);
    lock_acquire(lock);
}
