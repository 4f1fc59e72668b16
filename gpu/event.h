/* Ordering streams with events. */
#ifndef GPU_EVENT_H
#define GPU_EVENT_H

#include "gpu/device.h"

/* A new event that completes with the work now queued on `stream`, which is one of `device`'s. */
ta_error event_record_new(const struct device *device, CUstream stream, CUevent *event);

/* Makes `waiter` wait for the work now queued on `stream`, which is one of `device`'s. */
ta_error event_wait_for_stream(CUstream waiter, const struct device *device, CUstream stream);

#endif
