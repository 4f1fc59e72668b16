/* Detects graph captures, because synchronising a device invalidates any capture on it.
 *
 * CUDA can only be asked whether a given stream is capturing, and we may not keep a user's handle
 * to ask later. So whenever a capturing stream is passed to us, a stream of our own, called a
 * monitor, joins its capture. The monitor adds no node to the graph, and reports itself as
 * capturing until the capture ends.
 *
 * Any thread may call, with no lock of locks.h held. The monitors are owned here and never
 * destroyed. */
#ifndef GPU_CAPTURE_H
#define GPU_CAPTURE_H

#include "gpu/device.h"

/* Makes a monitor join the capture of `stream`, which is one of `device`'s, and sets `*id` to the
 * capture's id. Fails if the capture has been invalidated or the driver fails. */
ta_error capture_watch(const struct device *device, CUstream stream, unsigned long long *id);

/* Whether synchronising the device might invalidate a capture. To be safe, it returns true if the
 * driver fails. It cannot see a capture on non-blocking streams that was never passed to
 * capture_watch. The caller has entered the device. */
bool capture_is_under_way(const struct device *device);

#endif
