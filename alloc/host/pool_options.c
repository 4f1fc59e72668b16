/* The public calls that read and change the options of ta_host() or another pool. */
#include "alloc/host/host.h"
#include "alloc/pool/maintenance.h"
#include "alloc/pool/options.h"
#include "alloc/pool/watch.h"

/* Its first pool; or NULL, with the error set, if `allocator` is neither a pool nor a group. */
static struct pool *require_pool(ta_allocator *allocator) {
    if (allocator && pool_behind(allocator, 0)) {
        return pool_behind(allocator, 0);
    }
    if (!host_explain_failure(allocator)) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT, "allocator '%s' is not a pool",
                     allocator ? allocator->name : "NULL");
    }
    return NULL;
}

ta_error ta_pool_get_options(ta_allocator *pool, ta_pool_options *options) {
    struct pool *self = require_pool(pool);
    if (!self) {
        return ta_error_code();
    }
    lock_acquire(&self->heap.lock);
    ta_pool_options ours = self->options;
    lock_release(&self->heap.lock);
    return pool_options_write(options, &ours);
}

ta_error ta_pool_set_options(ta_allocator *pool, const ta_pool_options *options) {
    struct pool *self = require_pool(pool);
    ta_pool_options ours;
    if (!self || pool_options_read(&ours, options)) {
        return ta_error_code();
    }
    for (size_t next = 1; self; self = pool_behind(pool, next++)) {
        lock_acquire(&self->heap.lock);
        self->options = ours;
        regions_set_huge_pages(&self->heap.regions, ours.huge_pages);
        pool_update_tending(self);
        lock_release(&self->heap.lock);
        pool_tend(self);
    }
    return TA_OK;
}
