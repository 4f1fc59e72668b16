/* From a policy's text to the nodes that it means on this machine. */
#ifndef ALLOC_NUMA_POLICY_H
#define ALLOC_NUMA_POLICY_H

#include "alloc/numa/topology.h"

struct policy {
    struct topology *topology; /* one reference, the caller's */
    bool is_local;             /* then `placement` has each node that is nearest to some CPU */
    struct placement placement;
};

/* On failure there is nothing to release. */
ta_error policy_resolve(const char *text, struct policy *policy);

#endif
