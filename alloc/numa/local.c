#include "alloc/numa/local.h"

#include "alloc/allocator.h"
#include "alloc/compiler.h"
#include "alloc/error.h"

#include <sched.h>
#include <stdlib.h>

struct local_pools {
    ta_allocator base;
    size_t pool_count;
    ta_allocator *pools[MAX_NODES];
    size_t cpu_count;
    ta_allocator *by_cpu[];
};

static struct local_pools *as_local(ta_allocator *self) { return (struct local_pools *)self; }

static ta_allocator *nearest_pool(const struct local_pools *local) {
    size_t cpu = (size_t)sched_getcpu();
    return LIKELY(cpu < local->cpu_count) ? local->by_cpu[cpu] : local->pools[0];
}

/* The last pool if none has `ptr`, since that one will say so. */
static ta_allocator *pool_of(const struct local_pools *local, const void *ptr) {
    ta_allocator *const *pool = local->pools;
    while (pool < &local->pools[local->pool_count - 1] && !(*pool)->ops->owns(*pool, ptr)) {
        pool++;
    }
    return *pool;
}

static void *local_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    ta_allocator *pool = nearest_pool(as_local(self));
    return pool->ops->allocate(pool, size, alignment, stream);
}

static void *local_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    ta_allocator *pool = nearest_pool(as_local(self));
    return pool->ops->allocate_zeroed(pool, size, alignment);
}

static void local_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    ta_allocator *pool = pool_of(as_local(self), ptr);
    pool->ops->deallocate(pool, ptr, stream);
}

static void *local_resize(ta_allocator *self, void *ptr, struct resize request) {
    return allocator_resize(pool_of(as_local(self), ptr), ptr, request);
}

static size_t local_allocated_size(ta_allocator *self, const void *ptr) {
    return ta_allocated_size(pool_of(as_local(self), ptr), ptr);
}

static bool local_owns(ta_allocator *self, const void *ptr) {
    return ta_owns(pool_of(as_local(self), ptr), ptr);
}

static void local_stats(ta_allocator *self, ta_stats *stats) {
    for (size_t i = 0; i < as_local(self)->pool_count; i++) {
        ta_stats part = {.struct_size = sizeof part};
        ta_get_stats(as_local(self)->pools[i], &part);
        stats->live_bytes += part.live_bytes;
        stats->idle_bytes += part.idle_bytes;
        stats->reserved_bytes += part.reserved_bytes;
    }
}

static void local_trim(ta_allocator *self) {
    for (size_t i = 0; i < as_local(self)->pool_count; i++) {
        ta_trim(as_local(self)->pools[i]);
    }
}

static void local_destroy(ta_allocator *self) {
    for (size_t i = 0; i < as_local(self)->pool_count; i++) {
        ta_release(as_local(self)->pools[i]);
    }
    free(self);
}

static struct pool *local_pool_at(ta_allocator *self, size_t index) {
    return index < as_local(self)->pool_count ? (struct pool *)as_local(self)->pools[index] : NULL;
}

static const struct allocator_ops local_ops = {
    .allocate = local_allocate,
    .deallocate = local_deallocate,
    .allocate_zeroed = local_allocate_zeroed,
    .resize = local_resize,
    .allocated_size = local_allocated_size,
    .owns = local_owns,
    .stats = local_stats,
    .trim = local_trim,
    .destroy = local_destroy,
    .pool_at = local_pool_at,
};

ta_allocator *local_pools_new(const struct policy *policy, const ta_pool_options *options,
                              pool_maker make_pool) {
    struct topology *topology = policy->topology;
    size_t size = sizeof(struct local_pools) + topology->cpu_count * sizeof(void *);
    struct local_pools *local = calloc(1, size);
    if (!local) {
        return error_out_of_memory(size, "no room for an allocator");
    }
    local->base = (ta_allocator){.ops = &local_ops,
                                 .default_alignment = HOST_ALIGNMENT,
                                 .name = "numa local",
                                 .device = -1,
                                 .capabilities = TA_CAN_TELL_ALLOCATED_SIZE |
                                                 TA_CAN_TELL_OWNERSHIP | TA_CAN_TELL_STATS,
                                 .references = 1};
    local->cpu_count = topology->cpu_count;
    for (unsigned node = 0; node < MAX_NODES; node++) {
        if (!node_set_has(&policy->placement.nodes, node)) {
            continue;
        }
        struct placement placement = {0};
        node_set_add(&placement.nodes, node);
        ta_allocator *pool = make_pool(topology, &placement, options);
        if (!pool) {
            local_destroy(&local->base);
            return NULL;
        }
        local->pools[local->pool_count++] = pool;
        for (size_t cpu = 0; cpu < local->cpu_count; cpu++) {
            local->by_cpu[cpu] = topology->nearest_node[cpu] == node ? pool : local->by_cpu[cpu];
        }
    }
    return &local->base;
}
