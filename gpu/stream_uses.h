/* The streams that may have work queued on a buffer. The caller does the locking. */
#ifndef GPU_USERS_H
#define GPU_USERS_H

#include "gpu/stream.h"

enum { MAX_NAMED_USERS = 4 };

/* Zero is the empty set. */
struct users {
    unsigned count;
    bool unnamed;       /* there are others too: only synchronising `devices` waits for them */
    device_set devices; /* of all of them */
    unsigned long long ids[MAX_NAMED_USERS];
};

static inline bool users_include(const struct users *users, unsigned long long id) {
    for (unsigned i = 0; i < users->count; i++) {
        if (users->ids[i] == id) {
            return true;
        }
    }
    return false;
}

static inline void users_add_unnamed(struct users *users, device_set devices) {
    users->unnamed = true;
    users->devices |= devices;
}

static inline void users_add(struct users *users, const struct stream *stream) {
    if (stream->state == STREAM_UNKNOWN) {
        users_add_unnamed(users, devices_opened());
    } else if (stream->state == STREAM_CAPTURING) {
        users_add_unnamed(users, device_bit(stream->device));
    } else if (stream->state != STREAM_ABSENT && !users_include(users, stream->id)) {
        users->devices |= device_bit(stream->device);
        if (users->count < MAX_NAMED_USERS) {
            users->ids[users->count++] = stream->id;
        } else {
            users->unnamed = true;
        }
    }
}

static inline void users_remove(struct users *users, unsigned long long id) {
    for (unsigned i = 0; i < users->count; i++) {
        if (users->ids[i] == id) {
            users->ids[i] = users->ids[--users->count];
            return;
        }
    }
}

static inline bool users_are_none(const struct users *users) {
    return users->count == 0 && !users->unnamed;
}

/* Whether order on `stream`, which must be among them, is all the order that is needed. */
static inline bool users_are_only(const struct users *users, const struct stream *stream) {
    return stream->state == STREAM_RUNNING && users->count == 1 && !users->unnamed;
}

#endif
