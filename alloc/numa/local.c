#include "alloc/numa/local.h"

#include "alloc/pool/group.h"

ta_allocator *local_pools_new(const struct policy *policy, const ta_pool_options *options,
                              pool_maker make_pool) {
    struct topology *topology = policy->topology;
    struct pool_group *group = pool_group_new("numa local", MAX_NODES, topology->cpu_count);
    if (!group) {
        return NULL;
    }
    for (unsigned node = 0; node < MAX_NODES; node++) {
        if (!node_set_has(&policy->placement.nodes, node)) {
            continue;
        }
        struct placement placement = {0};
        node_set_add(&placement.nodes, node);
        ta_allocator *pool = make_pool(topology, &placement, options);
        if (!pool) {
            ta_release(&group->base);
            return NULL;
        }
        group->pools[group->pool_count++] = pool;
        for (size_t cpu = 0; cpu < group->cpu_count; cpu++) {
            group->by_cpu[cpu] = topology->nearest_node[cpu] == node ? pool : group->by_cpu[cpu];
        }
    }
    return &group->base;
}
