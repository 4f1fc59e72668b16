/* The extensions of glibc, jemalloc, tcmalloc and mimalloc, inside a worker. A library is known by
 * the symbols that it defines, so a user's own build of one gets the same treatment. */
#ifndef BENCH_WORKER_PEER_H
#define BENCH_WORKER_PEER_H

#include "job.h"

#include <stdbool.h>

/* The handle of a library that was preloaded. Ends the job if the loader did not take it. */
void *peer_open(const char *name);

/* NULL unless the library itself defines `name`: a definition in a dependency does not count. */
void *peer_symbol(void *library, const char *name);

/* A count that grows when the library serves this thread a buffer; 0 if it keeps none. */
size_t peer_counted_bytes(void *library);

/* Whether the library says that it served `buffer`. `counted_before` is peer_counted_bytes from
 * before the allocation. Names the evidence in `found->proof`. Returns true for a library that
 * offers no way to ask. */
bool peer_served(void *library, void *buffer, size_t counted_before, identity *found);

/* Leaves `found->version` empty for an unknown library. */
void peer_version(void *library, identity *found);

/* False for an unknown library. */
bool peer_release_idle(void *library);

#endif
