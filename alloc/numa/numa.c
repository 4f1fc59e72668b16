/* The calls of numa.h. Each placement gets a pool of its own, with its own thread caches, so a
 * freed buffer is never reused for a request that wants other nodes. */
#include "alloc/allocator.h"
#include "alloc/error.h"
#include "alloc/numa/local.h"
#include "alloc/numa/pages.h"

#include <tensalloc/numa.h>

static ta_allocator *placed_pool_new(struct topology *topology, const struct placement *placement,
                                     const ta_pool_options *options) {
    ta_allocator *pages = placed_pages_new(topology, placement);
    ta_allocator *pool = pages ? ta_pool_new(pages, options) : NULL;
    if (pool) {
        pool->name = pages->name;
    }
    ta_release(pages);
    return pool;
}

ta_allocator *ta_numa_new(const char *policy, const ta_pool_options *options) {
    if (!policy) {
        error_null_argument(__func__, "policy");
        return NULL;
    }
    struct policy resolved;
    if (policy_resolve(policy, &resolved)) {
        return NULL;
    }
    ta_allocator *made = resolved.is_local
                             ? local_pools_new(&resolved, options, placed_pool_new)
                             : placed_pool_new(resolved.topology, &resolved.placement, options);
    topology_release(resolved.topology);
    return made;
}

char *ta_numa_describe(void) {
    struct topology *topology = topology_load(false);
    if (!topology) {
        return NULL;
    }
    char *text = topology_describe(topology);
    topology_release(topology);
    return text;
}
