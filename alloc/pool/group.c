#include "alloc/pool/group.h"

#include "alloc/error.h"
#include "alloc/pool/pool.h"

#include <sched.h>
#include <stdlib.h>

static struct pool_group *as_group(ta_allocator *self) { return (struct pool_group *)self; }

static ta_allocator *nearest_pool(const struct pool_group *group) {
    size_t cpu = (size_t)sched_getcpu();
    return LIKELY(cpu < group->cpu_count) ? group->by_cpu[cpu] : group->pools[0];
}

/* The last pool if none has `ptr`, since that one will say so. */
static ta_allocator *pool_of(const struct pool_group *group, const void *ptr) {
    ta_allocator *const *pool = group->pools;
    while (pool < &group->pools[group->pool_count - 1] && !(*pool)->ops->owns(*pool, ptr)) {
        pool++;
    }
    return *pool;
}

static void *group_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    ta_allocator *pool = nearest_pool(as_group(self));
    return pool->ops->allocate(pool, size, alignment, stream);
}

static void *group_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    ta_allocator *pool = nearest_pool(as_group(self));
    return pool->ops->allocate_zeroed(pool, size, alignment);
}

static void group_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    ta_allocator *pool = pool_of(as_group(self), ptr);
    pool->ops->deallocate(pool, ptr, stream);
}

static void *group_resize(ta_allocator *self, void *ptr, struct resize request) {
    return allocator_resize(pool_of(as_group(self), ptr), ptr, request);
}

static size_t group_allocated_size(ta_allocator *self, const void *ptr) {
    return ta_allocated_size(pool_of(as_group(self), ptr), ptr);
}

static bool group_owns(ta_allocator *self, const void *ptr) {
    return ta_owns(pool_of(as_group(self), ptr), ptr);
}

static void group_stats(ta_allocator *self, ta_stats *stats) {
    for (size_t i = 0; i < as_group(self)->pool_count; i++) {
        ta_stats part = {.struct_size = sizeof part};
        ta_get_stats(as_group(self)->pools[i], &part);
        stats->live_bytes += part.live_bytes;
        stats->idle_bytes += part.idle_bytes;
        stats->reserved_bytes += part.reserved_bytes;
    }
}

static void group_trim(ta_allocator *self) {
    for (size_t i = 0; i < as_group(self)->pool_count; i++) {
        ta_trim(as_group(self)->pools[i]);
    }
}

static void group_destroy(ta_allocator *self) {
    for (size_t i = 0; i < as_group(self)->pool_count; i++) {
        ta_release(as_group(self)->pools[i]);
    }
    free(self);
}

static const struct allocator_ops group_ops = {
    .allocate = group_allocate,
    .deallocate = group_deallocate,
    .allocate_zeroed = group_allocate_zeroed,
    .resize = group_resize,
    .allocated_size = group_allocated_size,
    .owns = group_owns,
    .stats = group_stats,
    .trim = group_trim,
    .destroy = group_destroy,
};

struct pool_group *pool_group_new(const char *name, size_t most_pools, size_t cpu_count) {
    size_t size = sizeof(struct pool_group) + (cpu_count + most_pools) * sizeof(void *);
    struct pool_group *group = calloc(1, size);
    if (!group) {
        return error_out_of_memory(size, "no room for an allocator");
    }
    group->base = (ta_allocator){.ops = &group_ops,
                                 .default_alignment = HOST_ALIGNMENT,
                                 .name = name,
                                 .device = -1,
                                 .capabilities = TA_CAN_TELL_ALLOCATED_SIZE |
                                                 TA_CAN_TELL_OWNERSHIP | TA_CAN_TELL_STATS,
                                 .references = 1};
    group->cpu_count = cpu_count;
    group->pools = group->by_cpu + cpu_count;
    return group;
}

struct pool *pool_behind(ta_allocator *allocator, size_t index) {
    if (allocator->ops == &group_ops) {
        const struct pool_group *group = as_group(allocator);
        return index < group->pool_count ? as_pool(group->pools[index]) : NULL;
    }
    return index == 0 && is_pool(allocator) ? as_pool(allocator) : NULL;
}

ta_allocator *pool_layer_of(ta_allocator *allocator) {
    while (allocator && !pool_behind(allocator, 0)) {
        allocator = allocator->upstream;
    }
    return allocator;
}
