/* A replay that is taken up again whenever its trace may have grown. */
#include "alloc/error.h"
#include "tracking/results.h"
#include "tracking/trace/replay.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <tensalloc/trace.h>

struct ta_trace_follower {
    struct replay replay;
    bool is_over;
    char path[]; /* absolute where possible, since the caller may change its directory */
};

ta_trace_follower *ta_trace_follow(const char *path) {
    if (!path) {
        error_null_argument(__func__, "path");
        return NULL;
    }
    /* This comes first because merely opening a pipe would wait for its writer, or disturb it. */
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        ta_set_error(TA_ERROR_IO, "cannot follow %.800s: it is not a regular file", path);
        return NULL;
    }
    char resolved[PATH_MAX];
    const char *name = realpath(path, resolved) ? resolved : path;
    size_t name_size = strlen(name) + 1;
    ta_trace_follower *follower = calloc(1, sizeof *follower + name_size);
    if (!follower) {
        return no_memory_for("a trace's follower");
    }
    memcpy(follower->path, name, name_size);
    if (!replay_open(&follower->replay, follower->path)) {
        free(follower);
        return NULL;
    }
    input_close(&follower->replay.input);
    return follower;
}

static ta_error take_new_records(ta_trace_follower *follower) {
    struct replay *replay = &follower->replay;
    input_resume(&replay->input, follower->path);
    enum replay_stop stop = replay_records(replay);
    input_close(&replay->input);
    if (stop == REPLAY_FAILED) {
        return ta_error_code();
    }
    if (stop == REPLAY_OVER) {
        follower->is_over = true;
        replay_end(replay);
    } else if (replay->input.end == INPUT_UNREADABLE) {
        return ta_set_error(TA_ERROR_IO, "%s", replay->profile->flaw);
    } else if (replay->input.end != INPUT_DAMAGED && replay->input.end != INPUT_OVERTAKEN) {
        /* A cut block has no end yet either: a pipe's reader copies blocks in pieces. */
        replay->profile->flaw[0] = '\0';
    }
    return TA_OK;
}

ta_error ta_trace_catch_up(ta_trace_follower *follower, uint64_t *done_bytes) {
    if (!follower) {
        return error_null_argument(__func__, "follower");
    }
    ta_error error = follower->is_over ? TA_OK : take_new_records(follower);
    if (done_bytes) {
        const struct input *input = &follower->replay.input;
        *done_bytes = input->part_bytes > 0 ? 0 : input->block_offset;
    }
    return error;
}

const ta_profile *ta_trace_follower_profile(const ta_trace_follower *follower) {
    if (!follower) {
        error_null_argument(__func__, "follower");
        return NULL;
    }
    return follower->replay.profile;
}

char *ta_trace_follower_json(ta_trace_follower *follower) {
    if (!follower) {
        error_null_argument(__func__, "follower");
        return NULL;
    }
    struct replay *replay = &follower->replay;
    char *text = profile_current_json(replay->profile, follower->is_over);
    for (struct device *device = replay->analysis->devices; text && device; device = device->next) {
        device->recent_peak = device->live;
    }
    return text;
}

void ta_trace_follower_free(ta_trace_follower *follower) {
    if (follower) {
        ta_profile_free(follower->replay.profile);
        free(follower);
    }
}
