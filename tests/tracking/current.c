/* A follower's figures of the present moment. */
#include "tests/tracking/trace_fixture.h"

#include <stdio.h>
#include <unistd.h>

static ta_profile *begin_tracing(void) {
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = path;
    return ta_profile_begin(&options);
}

TestSuite(current, .init = set_up, .fini = tear_down);

static char *current(void) {
    follower = follower ? follower : ta_trace_follow(path);
    CHECK(ta_trace_catch_up(follower, NULL) == TA_OK);
    return ta_trace_follower_json(follower);
}

Test(current, the_holders_are_those_of_now_and_not_of_the_peak) {
    void *older = take(7);
    profile = begin_tracing();
    give(take_in("gone", "a.py:1", 5000));
    void *buffers[] = {take_in("f", "a.py:2", 300), take_in("g", "a.py:2", 20), take(1)};
    DESCRIBE(buffers[0], .role = "parameter");
    free(current());

    CHECK(report_take_current(&report, &ta_trace_follower_profile(follower)->analysis));
    const struct current_figures *now = &report.devices[0].current;
    CHECK(now->by_op.count == 4 && strcmp(now->by_op.items[0].name, "f") == 0);
    CHECK(bytes_of(now->by_op, "g") == 20 && bytes_of(now->by_op, "(before profile)") == 7);
    CHECK(now->by_line.count == 3 && bytes_of(now->by_line, "a.py:2") == 320);
    CHECK(bytes_of(now->by_line, "(none)") == 1 && bytes_of(now->by_line, "(before profile)") == 7);
    CHECK(bytes_of(now->by_module, "(none)") == 321);
    CHECK(bytes_of(now->by_role, "parameter") == 300 && bytes_of(now->by_role, "(none)") == 28);
    for (size_t i = 0; i < COUNT(buffers); i++) {
        give(buffers[i]);
    }
    give(older);
}

Test(current, the_recent_peak_begins_again_at_each_call) {
    profile = begin_tracing();
    void *kept = take(100);
    give(take(900));
    assert_has(current(), "\"live_bytes\": 100, \"peak_bytes\": 1000, \"recent_peak_bytes\": 1000");
    give(take(50));
    assert_has(current(), "\"peak_bytes\": 1000, \"recent_peak_bytes\": 150,");
    assert_has(current(), "\"recent_peak_bytes\": 100,");
    give(kept);
}

Test(current, it_tells_an_end_from_no_end) {
    profile = begin_tracing();
    assert_has(current(), "\"is_over\": false");
    ta_profile_end(profile);
    assert_has(current(), "\"is_over\": true");
    assert_has(current(), "\"warnings\": []");
    CHECK(!ta_trace_follower_json(NULL) && ta_error_code() == TA_ERROR_INVALID_ARGUMENT);
}

Test(current, it_leaves_out_all_that_grows_with_the_run) {
    profile = begin_tracing();
    for (int i = 0; i < 3000; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "op %d", i);
        give(take_in(name, name, 100));
        ta_profile_step(profile);
    }
    char *text = current();
    CHECK(strlen(text) < 2000);
    free(text);
    CHECK(report_take_current(&report, &ta_trace_follower_profile(follower)->analysis));
    const struct device_report *cpu = &report.devices[0];
    CHECK(!cpu->steps && !cpu->points && !cpu->ops && !cpu->largest.items && !cpu->advice);
}
