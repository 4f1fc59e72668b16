/* The public calls that read and change the options of ta_host() or another pool. */
#include "alloc/host/host.h"
#include "alloc/pool/maintenance.h"
#include "alloc/pool/options.h"
#include "alloc/pool/watch.h"

/* The outermost pool or group of pools in `allocator`. NULL, with the error set, if there is none.
 */
static ta_allocator *require_pools(ta_allocator *allocator) {
    ta_allocator *pools = pool_layer_of(allocator);
    if (pools) {
        return pools;
    }
    const ta_allocator *base = allocator;
    while (base && base->upstream) {
        base = base->upstream;
    }
    if (!host_explain_failure(base)) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT, "allocator '%s' is not a pool, nor over one",
                     allocator ? allocator->name : "NULL");
    }
    return NULL;
}

ta_error ta_pool_get_options(ta_allocator *pool, ta_pool_options *options) {
    ta_allocator *pools = require_pools(pool);
    if (!pools) {
        return ta_error_code();
    }
    struct pool *first = pool_behind(pools, 0);
    lock_acquire(&first->heap.lock);
    ta_pool_options ours = first->options;
    lock_release(&first->heap.lock);
    return pool_options_write(options, &ours);
}

ta_error ta_pool_set_options(ta_allocator *pool, const ta_pool_options *options) {
    ta_allocator *pools = require_pools(pool);
    ta_pool_options ours;
    if (!pools || pool_options_read(&ours, options)) {
        return ta_error_code();
    }
    struct pool *each = NULL;
    for (size_t i = 0; (each = pool_behind(pools, i)); i++) {
        lock_acquire(&each->heap.lock);
        each->options = ours;
        regions_set_huge_pages(&each->heap.regions, ours.huge_pages);
        pool_update_maintenance(each);
        lock_release(&each->heap.lock);
        pool_maintain(each);
    }
    return TA_OK;
}
