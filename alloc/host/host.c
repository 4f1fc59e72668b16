/* ta_host(): the process's pool, made on first use. */
#include "alloc/host/host.h"

#include "alloc/allocator.h"
#include "alloc/compiler.h"
#include "alloc/pool/options.h"

static _Atomic(ta_allocator *) host;

/* ---- The stand-in for a pool that could not start, so that callers need no check for NULL and
 * still get the cause where they do check: at the allocation. ---- */

static void *refuse_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    (void)size, (void)alignment;
    host_explain_failure(self);
    return NULL;
}

static void *refuse(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    (void)stream;
    return refuse_zeroed(self, size, alignment);
}

static void refuse_free(ta_allocator *self, void *ptr, ta_stream stream) {
    (void)stream;
    allocator_foreign_pointer(self, ptr);
}

static const struct allocator_ops stand_in_ops = {
    .allocate = refuse, .deallocate = refuse_free, .allocate_zeroed = refuse_zeroed};
static ta_allocator stand_in = STATIC_HOST_ALLOCATOR(&stand_in_ops, "host (failed to start)", 0);

bool host_explain_failure(const ta_allocator *allocator) {
    if (allocator != &stand_in) {
        return false;
    }
    ta_pool_options options = TA_POOL_OPTIONS_INIT;
    if (pool_options_from_environment(&options) == TA_OK) {
        ta_set_error(TA_ERROR_OUT_OF_MEMORY, "out of memory: ta_host() could not start");
    }
    return true;
}

/* Racing threads each make a pool and one wins. A lock would have to survive fork. */
static NOINLINE ta_allocator *start_host(void) {
    ta_pool_options options = TA_POOL_OPTIONS_INIT;
    ta_allocator *made =
        pool_options_from_environment(&options) ? NULL : ta_pool_new(ta_jemalloc(), &options);
    if (!made) {
        return &stand_in;
    }
    made->name = "host";
    made->immortal = true;
    ta_allocator *winner = NULL;
    if (atomic_compare_exchange_strong(&host, &winner, made)) {
        return made;
    }
    made->ops->destroy(made);
    return winner;
}

ta_allocator *ta_host(void) {
    ta_allocator *started = atomic_load_explicit(&host, memory_order_acquire);
    return LIKELY(started) ? started : start_host();
}

void ta_deallocator(void *data, size_t len, void *arg) {
    (void)len;
    ta_free(arg ? arg : ta_host(), data);
}
