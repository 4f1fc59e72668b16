/* One allocation of device memory, from the driver call that makes it to the one that frees it.
 * The caller has entered the device. */
#ifndef GPU_DEVICE_BLOCK_H
#define GPU_DEVICE_BLOCK_H

#include "gpu/deferred.h"

enum block_source { FROM_POOL, FROM_GRAPH, FROM_MALLOC };

/* From malloc. It needs nothing of its pool, which it may outlive. */
struct device_block {
    struct deferred_free entry;
    enum block_source source;
    /* FROM_GRAPH: the capture, and its one stream that has used the block; 0 once another has. */
    unsigned long long capture_id;
    uintptr_t capture_stream;
};

/* Takes `size` bytes from `pool`, or from cuMemAlloc if that is NULL. When memory is short, it
 * waits for earlier frees and tries again. */
ta_error device_block_new(const struct device *device, CUmemoryPool pool, size_t size,
                          const struct stream *stream, struct device_block **block);

/* Makes no driver call. The caller does the locking. */
void device_block_record_stream(struct device_block *block, const struct stream *stream);

/* Frees the block after its users and `stream`, now or through limbo. */
void device_block_free(struct device_block *block, const struct stream *stream);

/* Gives the pool's idle memory back: all of it, unless a capture forbids waiting. */
void device_pool_trim(const struct device *device, CUmemoryPool pool);

#endif
