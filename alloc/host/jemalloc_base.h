/* What the rest of the library takes from the private jemalloc, besides ta_jemalloc(). */
#ifndef ALLOC_HOST_JEMALLOC_BASE_H
#define ALLOC_HOST_JEMALLOC_BASE_H

#include <stddef.h>

/* Memory for a pool's own records. Unlike the process's malloc, jemalloc can be told to give it
 * back, and a million small buffers leave many records behind. It is zeroed and aligned to a cache
 * line. Failure returns NULL and records no error. A freed record stays mapped, so a lookup with no
 * lock that races with the free reads garbage but does not crash. */
void *record_alloc(size_t size);
void record_free(void *record);

/* An unmapped range for a pool's region, from address_space_choose. jemalloc keeps track of these
 * so that one pool's can serve the next. Failure returns NULL and records no error. */
void *addresses_alloc(size_t size, size_t alignment);
void addresses_free(void *start);

/* Gives jemalloc's idle pages back to the system. */
void jemalloc_purge(void);

/* Registers jemalloc's fork handlers now, and the gate that keeps threads out of it during a fork.
 * Handlers registered later prepare earlier, which is what the lock order needs of ours. */
void jemalloc_register_fork_handlers(void);

#endif
