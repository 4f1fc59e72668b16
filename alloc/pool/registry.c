/* The list of pools, for what must visit them all: the profiler's samples, a thread's exit, the
 * decay thread, and fork. */
#include "alloc/host/jemalloc_base.h"
#include "alloc/os/cgroup.h"
#include "alloc/pool/pool.h"
#include "alloc/pool/release.h"

#include <math.h>
#include <stdlib.h>

static struct lock registry_lock;
static struct pool *pools;

void registry_add(struct pool *pool) {
    lock_acquire(&registry_lock);
    pool->next = pools;
    pools = pool;
    lock_release(&registry_lock);
}

void registry_remove(struct pool *pool) {
    lock_acquire(&registry_lock);
    while (pool->visited) {
        lock_yield(&registry_lock);
    }
    struct pool **link = &pools;
    while (*link != pool) {
        link = &(*link)->next;
    }
    *link = pool->next;
    lock_release(&registry_lock);
}

size_t registry_profiled_bytes(void) {
    size_t bytes = 0;
    lock_acquire(&registry_lock);
    for (struct pool *pool = pools; pool; pool = pool->next) {
        if (pool->profiled_wrappers > 0) {
            lock_acquire(&pool->heap.lock);
            bytes += heap_held_bytes(&pool->heap);
            lock_release(&pool->heap.lock);
        }
    }
    lock_release(&registry_lock);
    return bytes;
}

/* ---- Thread exit ---- */

static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static bool has_exit_key;
/* Destructors that run after ours may still free, and must not make a new cache. */
static _Thread_local bool thread_is_exiting;

static void retire_caches(void *unused) {
    (void)unused;
    thread_is_exiting = true;
    lock_acquire(&registry_lock);
    for (struct pool *pool = pools; pool; pool = pool->next) {
        if (cache_find(&pool->caches)) {
            cache_retire(&pool->caches, &pool->heap);
            pool_tend(pool);
        }
    }
    lock_release(&registry_lock);
}

static void make_exit_key(void) { has_exit_key = !pthread_key_create(&exit_key, retire_caches); }

bool registry_watch_thread(void) {
    pthread_once(&exit_key_once, make_exit_key);
    return has_exit_key && !thread_is_exiting && pthread_setspecific(exit_key, &exit_key) == 0;
}

/* ---- The decay thread. It is never joined: it ends when no pool is watched. ---- */

/* Bounds how late it notices a new pool or a shorter decay time. */
static const double LONGEST_SLEEP = 0.25;
static atomic_bool decay_running;
static atomic_uint decay_requests;
static atomic_bool process_is_exiting;

/* Returns the seconds until more work is due, or INFINITY if no pool is watched. */
static double decay_pools(void) {
    double wait = INFINITY;
    lock_acquire(&registry_lock);
    for (struct pool *pool = pools; pool; pool = pool->next) {
        if (atomic_load(&pool->watched) && !atomic_load(&process_is_exiting)) {
            /* Decay calls the pool's upstream, so it cannot keep the lock. */
            pool->visited = true;
            lock_release(&registry_lock);
            pool_make_way(pool, 0);
            double due = fmin(pool_follow_process(pool), cgroup_seconds_to_next_reading());
            due = fmin(due, pool_decay(pool, os_now()));
            lock_acquire(&registry_lock);
            pool->visited = false;
            wait = fmin(wait, due);
        }
    }
    lock_release(&registry_lock);
    return wait;
}

static void *run_decay(void *unused) {
    for (;;) {
        unsigned requests = atomic_load(&decay_requests);
        double wait = decay_pools();
        if (isfinite(wait)) {
            os_sleep(wait < LONGEST_SLEEP ? wait : LONGEST_SLEEP);
            continue;
        }
        /* A request that saw us running, after we had passed its pool, is still ours to serve. */
        atomic_store(&decay_running, false);
        if (atomic_load(&decay_requests) == requests || atomic_exchange(&decay_running, true)) {
            return unused;
        }
    }
}

static bool is_visiting(void) {
    bool visiting = false;
    lock_acquire(&registry_lock);
    for (const struct pool *pool = pools; pool; pool = pool->next) {
        visiting |= pool->visited;
    }
    lock_release(&registry_lock);
    return visiting;
}

/* A user's upstream may not outlast the program's exit handlers and static destructors. This runs
 * before those that were set up before the thread first started. */
static void stop_decay(void) {
    atomic_store(&process_is_exiting, true);
    for (double deadline = os_now() + 1; is_visiting() && os_now() < deadline;) {
        os_sleep(0.001);
    }
}

bool registry_wake_decay(void) {
    static atomic_bool stops_at_exit;
    atomic_fetch_add(&decay_requests, 1);
    if (atomic_load(&process_is_exiting) || atomic_exchange(&decay_running, true)) {
        return true;
    }
    if (!atomic_exchange(&stops_at_exit, true)) {
        (void)atexit(stop_decay);
    }
    bool started = os_start_thread(run_decay, "tensalloc-decay");
    if (!started) {
        atomic_store(&decay_running, false);
    }
    return started;
}

/* ---- Fork ---- */

static void before_fork(void) {
    lock_acquire(&registry_lock);
    for (struct pool *pool = pools; pool; pool = pool->next) {
        pool->claimed_for_fork = caches_claim(&pool->caches);
        lock_acquire(&pool->heap.lock);
    }
}

static void after_fork_in_parent(void) {
    for (struct pool *pool = pools; pool; pool = pool->next) {
        lock_release(&pool->heap.lock);
        caches_unclaim(&pool->caches);
    }
    lock_release(&registry_lock);
}

static void after_fork_in_child(void) {
    atomic_store(&decay_running, false);
    for (struct pool *pool = pools; pool; pool = pool->next) {
        struct heap *heap = &pool->heap;
        pool->visited = false;
        lock_release(&heap->lock);
        caches_drop_others(&pool->caches, heap, pool->claimed_for_fork);
        caches_unclaim(&pool->caches);

        /* While the child shares an idle page, the parent must copy it to reuse it. */
        lock_acquire(&heap->lock);
        heap_release(heap, SIZE_MAX, heap->regions.chunk_size / 2);
        pool_forget_demand(pool);
        atomic_store(&pool->watched, false);
        pool_update_tending(pool);
        lock_release(&heap->lock);
    }
    lock_release(&registry_lock);
}

AT_LOAD(FORK_ORDER_POOLS) static void register_fork_handlers(void) {
    jemalloc_register_fork_handlers();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
