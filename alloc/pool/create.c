/* Making a pool. */
#include "alloc/error.h"
#include "alloc/pool/marks.h"
#include "alloc/pool/options.h"
#include "alloc/pool/registry.h"

ta_allocator *ta_pool_new(ta_allocator *upstream, const ta_pool_options *options) {
    ta_pool_options ours = TA_POOL_OPTIONS_INIT;
    if (!upstream) {
        error_null_argument(__func__, "upstream");
        return NULL;
    }
    if (upstream->kind == TA_MEMORY_DEVICE || ta_allocator_can(upstream, TA_CAN_ORDER_STREAMS)) {
        ta_set_error(TA_ERROR_UNSUPPORTED,
                     "a pool cannot wrap '%s', whose memory is used on streams", upstream->name);
        return NULL;
    }
    bool allows_moves = true;
    if ((options && pool_options_read(&ours, options)) ||
        pool_moves_from_environment(&allows_moves)) {
        return NULL;
    }
    /* Mapped, because nearly all of it is a page map that will never be touched. */
    struct pool *pool = os_map_records(sizeof *pool);
    if (!pool) {
        return error_out_of_memory(sizeof *pool, "no room for a pool");
    }
    allocator_init_wrapper(&pool->base, &pool_ops, "pool", upstream,
                           TA_CAN_TELL_ALLOCATED_SIZE | TA_CAN_TELL_OWNERSHIP | TA_CAN_TELL_STATS);
    for (size_t i = 0; i < sizeof pool->class_by_granules; i++) {
        /* Only every fourth of the largest classes, or a cache could hold too few of each. */
        size_t size = (i + 1) * GRANULE;
        size_t stride = size > ALWAYS_CACHED_SIZE ? 4 : 1;
        pool->class_by_granules[i] = (uint8_t)round_up(class_of_size(size), stride);
    }
    pool_update_caching(pool);
    cache_table_init(&pool->caches);
    pool->heap.lock.rank = RANK_HEAP;
    pool->heap.map = &pool->map;
    regions_init(&pool->heap.regions, upstream, allows_moves);
    regions_set_huge_pages(&pool->heap.regions, ours.huge_pages);
    pool->options = ours;
    pool->last_tick = os_now();
    enum checker checker = checker_present();
    if (checker != CHECKER_NONE) {
        pool_start_marking(pool, checker, pool_layer_of(upstream) != NULL);
    }
    registry_add(pool);
    return &pool->base;
}
