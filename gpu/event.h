/* Ordering streams with events.
 *
 * In both calls `stream` is one of `device`'s, and they enter the device themselves. Any thread may
 * call, with no lock of locks.h held. On failure they record the error and leave no event
 * behind. */
#ifndef GPU_EVENT_H
#define GPU_EVENT_H

#include "gpu/device.h"

/* Creates an event that completes with the work now queued on `stream`. The caller destroys it. */
ta_error event_record_new(const struct device *device, CUstream stream, CUevent *event);

/* Makes `waiter` wait for the work now queued on `stream`. The host does not wait. */
ta_error event_wait_for_stream(CUstream waiter, const struct device *device, CUstream stream);

#endif
