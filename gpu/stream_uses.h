/* The set of streams that may have work queued on a buffer.
 *
 * It lists a few streams by id. For any other use (too many streams, a capturing one, or an unknown
 * one) it notes that only synchronising the devices will do. So it never allocates and cannot fail.
 * The caller does the locking. */
#ifndef GPU_STREAM_USES_H
#define GPU_STREAM_USES_H

#include "gpu/stream.h"

#include <assert.h>

enum { MAX_STREAM_IDS = 4 };

/* Zero is the empty set. */
struct stream_uses {
    unsigned count;
    bool needs_sync;    /* some use is not in `ids`, so `devices` must be synchronised */
    device_set devices; /* of every use, listed or not */
    unsigned long long ids[MAX_STREAM_IDS];
};

static inline bool uses_include(const struct stream_uses *uses, unsigned long long id) {
    assert(uses->count <= MAX_STREAM_IDS);
    for (unsigned i = 0; i < uses->count; i++) {
        if (uses->ids[i] == id) {
            return true;
        }
    }
    return false;
}

static inline void uses_require_sync(struct stream_uses *uses, device_set devices) {
    assert(devices != 0);
    uses->needs_sync = true;
    uses->devices |= devices;
}

static inline void uses_add(struct stream_uses *uses, const struct stream *stream) {
    if (stream->state == STREAM_UNKNOWN) {
        uses_require_sync(uses, devices_opened());
    } else if (stream->state == STREAM_CAPTURING) {
        uses_require_sync(uses, device_bit(stream->device));
    } else if (stream->state != STREAM_ABSENT && !uses_include(uses, stream->id)) {
        uses->devices |= device_bit(stream->device);
        if (uses->count < MAX_STREAM_IDS) {
            uses->ids[uses->count++] = stream->id;
        } else {
            uses->needs_sync = true;
        }
    }
}

static inline void uses_remove(struct stream_uses *uses, unsigned long long id) {
    for (unsigned i = 0; i < uses->count; i++) {
        if (uses->ids[i] == id) {
            uses->ids[i] = uses->ids[--uses->count];
            return;
        }
    }
}

static inline bool uses_are_none(const struct stream_uses *uses) {
    return uses->count == 0 && !uses->needs_sync;
}

/* Whether `stream`, which must have been added, is the only use. Work queued on it then follows
 * every use of the buffer. */
static inline bool uses_are_only(const struct stream_uses *uses, const struct stream *stream) {
    assert(stream->state != STREAM_RUNNING || uses->needs_sync || uses_include(uses, stream->id));
    return stream->state == STREAM_RUNNING && uses->count == 1 && !uses->needs_sync;
}

#endif
