/* The machine as hwloc sees it. Only topology.c knows that library. */
#ifndef ALLOC_NUMA_TOPOLOGY_H
#define ALLOC_NUMA_TOPOLOGY_H

#include "alloc/numa/node_set.h"

#include <stdatomic.h>
#include <tensalloc/error.h>

/* Reference-counted. It does not change once it is loaded, so any thread may read it. */
struct topology {
    struct hwloc_topology *hwloc;
    atomic_size_t references;
    struct node_set present;
    struct node_set allowed; /* never empty: those in the process's cpuset that have memory */
    size_t node_bytes[MAX_NODES];
    size_t cpu_count;
    uint16_t nearest_node[]; /* the nearest allowed node, by the kernel's CPU number */
};

struct placement {
    struct node_set nodes;
    bool interleaved;
};

/* NULL, with the error set, on failure. Finding the PCI devices takes longer. */
struct topology *topology_load(bool with_pci);
void topology_release(struct topology *topology);

static inline struct topology *topology_retain(struct topology *topology) {
    topology->references++;
    return topology;
}

/* Adds the allowed nodes nearest to a device such as "0000:3b:00.0". */
ta_error topology_near_pci(const struct topology *topology, const char *address,
                           struct node_set *nodes);

/* Binds whole pages that have not been touched. The kernel silently leaves out nodes that it does
 * not allow, so the binding is read back and compared. */
ta_error topology_bind(const struct topology *topology, const struct placement *placement,
                       void *start, size_t size);

/* Binds more such pages to a placement that topology_bind has accepted. It makes the system call
 * itself, because hwloc would call malloc, and a pool calls this under its heap's lock. */
ta_error placement_bind_again(const struct placement *placement, void *start, size_t size);

/* Returns the text of ta_numa_describe, for free(), or NULL with the error set. */
char *topology_describe(const struct topology *topology);

#endif
