/* Other machines for hwloc to see, and what the kernel says of a page's place. */
#ifndef TESTS_SUPPORT_MACHINES_H
#define TESTS_SUPPORT_MACHINES_H

#include <linux/mempolicy.h>
#include <stdbool.h>

/* Node N has CPU N and 64 GiB. Nodes two apart are nearer than neighbours, which the tree does not
 * show. */
struct machine {
    int nodes;
    unsigned allowed;    /* a bit for each node in the cpuset */
    unsigned memoryless; /* likewise */
    int gpu_nodes[2];    /* where the driver double's devices are; -1 for nowhere */
};

void pretend_machine(const struct machine *machine);

/* Skips the test unless the kernel binds memory to node 0. */
void require_binding(void);
/* The same, and then a machine with that node and both GPUs, on which bindings are real. */
void pretend_gpus_on_one_node(void);

/* Whether the kernel has this MPOL_* mode for the address, with this mask of nodes. */
bool has_policy(const void *address, int mode, unsigned long nodes);

#endif
