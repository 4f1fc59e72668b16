/* A base whose every buffer is a mapping of its own, bound to chosen nodes. */
#ifndef ALLOC_NUMA_PAGES_H
#define ALLOC_NUMA_PAGES_H

#include "alloc/numa/topology.h"

#include <tensalloc/allocator.h>

enum { PLACED_NAME_SIZE = sizeof "numa interleave:" + sizeof(struct node_text) };

/* Retains the topology. It first binds one page as a test, and returns NULL with the error set if
 * that fails. The allocator's name gives the placement, as in "numa bind:0". */
ta_allocator *placed_pages_new(struct topology *topology, const struct placement *placement);

#endif
