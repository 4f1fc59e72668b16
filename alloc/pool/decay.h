/* When idle memory goes back to the system. The decay thread calls these, with no lock held. */
#ifndef ALLOC_POOL_DECAY_H
#define ALLOC_POOL_DECAY_H

#include "alloc/pool/pool.h"

/* Does the work that is due, and returns the seconds until there is more. */
double pool_decay(struct pool *pool, double now);

/* Gives idle memory back if the rest of the process is raising its peak. Returns the seconds until
 * it should look again. */
double pool_follow_process(struct pool *pool);

#endif
