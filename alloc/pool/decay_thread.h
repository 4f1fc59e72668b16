/* The one background thread, which runs decay for every pool that is watched. It is never joined:
 * it ends by itself when no pool is watched, so an idle process has no thread of ours. */
#ifndef ALLOC_POOL_DECAY_THREAD_H
#define ALLOC_POOL_DECAY_THREAD_H

#include <stdbool.h>

/* Makes sure that the thread will see a pool that has just become watched. False if the thread
 * cannot be started. */
bool decay_thread_wake(void);

/* For a forked child, which does not inherit the thread. */
void decay_thread_forget(void);

#endif
