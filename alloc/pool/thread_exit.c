#include "alloc/pool/thread_exit.h"

#include "alloc/pool/maintenance.h"
#include "alloc/pool/registry.h"

static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static bool has_exit_key;
/* Destructors that run after ours may still free, and must not make a new cache. */
static _Thread_local bool thread_is_exiting;

static void retire_caches(void *unused) {
    (void)unused;
    thread_is_exiting = true;
    lock_acquire(&registry_lock);
    for (struct pool *pool = registry_first(); pool; pool = pool->next) {
        if (cache_find(&pool->caches)) {
            cache_retire(&pool->caches, &pool->heap);
            /* This may start the decay thread, which calls malloc. */
            registry_begin_visit(pool);
            pool_maintain(pool);
            registry_end_visit(pool);
        }
    }
    lock_release(&registry_lock);
}

static void make_exit_key(void) { has_exit_key = !pthread_key_create(&exit_key, retire_caches); }

bool retire_caches_at_thread_exit(void) {
    pthread_once(&exit_key_once, make_exit_key);
    return has_exit_key && !thread_is_exiting && pthread_setspecific(exit_key, &exit_key) == 0;
}
