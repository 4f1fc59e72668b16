/* The one background thread, which runs decay for every pool that is watched. It is never joined:
 * it ends by itself when no pool is watched, so an idle process has no thread of ours. */
#ifndef ALLOC_POOL_DECAY_THREAD_H
#define ALLOC_POOL_DECAY_THREAD_H

/* Makes sure that the thread will see a pool that has just become watched. If the thread cannot be
 * started, no pool stays watched. Call it with no lock held. */
void decay_thread_wake(void);

/* For a forked child, which does not inherit the thread. */
void decay_thread_forget(void);

#endif
