#include "gpu/locks.h"

#include <pthread.h>

struct padded_lock gpu_locks[LOCK_COUNT];

static void lock_all(void) {
    for (size_t i = 0; i < LOCK_COUNT; i++) {
        lock_acquire(&gpu_locks[i].lock);
    }
}

static void unlock_all(void) {
    for (size_t i = 0; i < LOCK_COUNT; i++) {
        lock_release(&gpu_locks[i].lock);
    }
}

AT_LOAD(FORK_ORDER_SOLITARY) static void register_fork_handlers(void) {
    pthread_atfork(lock_all, unlock_all, unlock_all);
}
