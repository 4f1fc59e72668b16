/* ta_cuda(): each device's default stack, and the environment variables that tune it. */
#include "alloc/allocator.h"
#include "gpu/device.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <tensalloc/gpu.h>
#include <tensalloc/size.h>

static _Atomic(ta_allocator *) defaults[MAX_DEVICES];

/* Lets one thread at a time make a default. It is held across driver calls, so it cannot be one of
 * the locks that fork takes. A child forked while it is held never waits for it, because
 * device_open fails there. */
static pthread_mutex_t making = PTHREAD_MUTEX_INITIALIZER;

static ta_error read_switch(const char *variable, bool *value) {
    const char *text = getenv(variable);
    if (!text || !text[0]) {
        return TA_OK;
    }
    *value = strcmp(text, "on") == 0;
    if (!*value && strcmp(text, "off") != 0) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "%s is '%s', not on or off", variable, text);
    }
    return TA_OK;
}

static ta_error read_size(const char *variable, size_t *value) {
    const char *text = getenv(variable);
    if (text && text[0] && ta_parse_size(text, value)) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "%s: %s", variable, ta_error_message());
    }
    return TA_OK;
}

static ta_allocator *make_default(int device) {
    ta_cuda_pool_options options = TA_CUDA_POOL_OPTIONS_INIT;
    size_t cache_bytes = TA_CUDA_CACHE_BYTES;
    if (read_switch("TENSALLOC_CUDA_POOL", &options.stream_ordered) ||
        read_switch("TENSALLOC_CUDA_PEER_ACCESS", &options.peer_access) ||
        read_size("TENSALLOC_CUDA_CACHE", &cache_bytes)) {
        return NULL;
    }
    ta_allocator *pool = ta_cuda_pool_new(device, &options);
    ta_allocator *cache = pool ? ta_cuda_cache_new(pool, cache_bytes) : NULL;
    ta_release(pool);
    if (cache) {
        cache->immortal = true;
    }
    return cache;
}

ta_allocator *ta_cuda(int device) {
    /* An existing default is returned even after the driver has halted, because its buffers still
     * have to be freed through it. */
    ta_allocator *allocator = device >= 0 && device < MAX_DEVICES ? defaults[device] : NULL;
    const struct device *opened = NULL;
    if (allocator || device_open(device, &opened)) {
        return allocator;
    }
    _Atomic(ta_allocator *) *slot = &defaults[opened->ordinal];
    pthread_mutex_lock(&making);
    if (!*slot) {
        *slot = make_default(device);
    }
    pthread_mutex_unlock(&making);
    return *slot;
}
