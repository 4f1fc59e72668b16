/* Gives the blocks in a thread's caches back to their pools when the thread exits. */
#ifndef ALLOC_POOL_THREAD_EXIT_H
#define ALLOC_POOL_THREAD_EXIT_H

#include <stdbool.h>

/* Call it before making a cache for this thread. False if the thread is already exiting, or if it
 * cannot be arranged; the thread must then go without a cache. */
bool retire_caches_at_thread_exit(void);

#endif
