/* A file for a test's trace, and its follower. The test begins the profile. */
#ifndef TESTS_TRACKING_TRACE_FIXTURE_H
#define TESTS_TRACKING_TRACE_FIXTURE_H

#include "tests/tracking/fixture.h"

#include <unistd.h>

static char path[] = "/tmp/tensalloc-trace-XXXXXX";
static int file; /* the test's own descriptor of `path` */
static ta_trace_follower *follower;

static inline void set_up(void) {
    file = mkstemp(path);
    allocator = ta_profiled_new(ta_host());
}

static inline void tear_down(void) {
    ta_trace_follower_free(follower);
    free_profile();
    close(file);
    unlink(path);
}

#endif
