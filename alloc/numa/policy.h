/* From a policy's text to the nodes that it means on this machine. */
#ifndef ALLOC_NUMA_POLICY_H
#define ALLOC_NUMA_POLICY_H

#include "alloc/numa/topology.h"

struct policy {
    struct topology *topology; /* the caller releases it */
    bool is_local;             /* for "local": `placement` then lists every CPU's nearest node */
    struct placement placement;
};

/* On failure there is nothing to release. */
ta_error policy_resolve(const char *text, struct policy *policy);

#endif
