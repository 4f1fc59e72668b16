/* Times on the timeline. Each test ends by checking that the trace gives the same report. */
#include "alloc/os/os.h"
#include "tracking/clock.h"

/* After that, whose parameters its globals would shadow. */
#include "tests/tracking/fixture.h"

#include <unistd.h>

static const uint64_t MILLISECOND = 1000000;
static char path[] = "/tmp/tensalloc-trace-XXXXXX";

static void begin_with(uint64_t flags) {
    close(mkstemp(path));
    allocator = ta_profiled_new(ta_host());
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = path;
    options.flags = flags;
    profile = ta_profile_begin(&options);
    CHECK(profile);
}

static void tear_down(void) {
    free_profile();
    unlink(path);
}

TestSuite(times, .fini = tear_down);

static uint64_t elapsed(void) { return clock_nanoseconds(CLOCK_MONOTONIC) - profile->clock.start; }

static void churn(size_t pairs) {
    for (size_t i = 0; i < pairs; i++) {
        give(take(4096));
    }
}

static void check_a_sleep(uint64_t flags) {
    begin_with(flags);
    /* The sleep and the peak after it fall inside one stretch. */
    churn(4 * (size_t)MAX_POINTS);
    void *kept = take(100);
    uint64_t asleep = elapsed();
    os_sleep(0.1);
    uint64_t awake = elapsed();
    give(take(MIB));
    give(kept);
    uint64_t before_step = elapsed();
    ta_profile_step(profile);
    uint64_t after_step = elapsed();
    check_profile_equals_trace(path);

    const struct device_report *cpu = device(0);
    const struct point *peak = &cpu->points[cpu->point_count - 1];
    CHECK(peak->bytes == MIB + 100 && awake <= peak->time && peak->time <= before_step);
    size_t covering = 0;
    for (size_t i = 0; i < cpu->reading_count; i++) {
        const struct reading *reading = &cpu->readings[i];
        covering += reading->point.time <= asleep && awake <= reading->until &&
                    reading->point.bytes == 100 && reading->point.holders.held[0] == 100;
    }
    assert_size(covering, 1);
    const struct step *step = &cpu->steps[0].step;
    CHECK(before_step <= step->time && step->time <= after_step && after_step <= report.time);
    assert_size(step->event, 8 * MAX_POINTS + 4);
}

Test(times, a_sleep_shows_with_its_level) { check_a_sleep(0); }
Test(times, a_sleep_shows_without_a_time_for_each_event) { check_a_sleep(TA_PROFILE_UNTIMED); }

Test(times, a_profile_that_was_given_none_claims_none) {
    begin_with(TA_PROFILE_IMPORTED);
    churn(3);
    ta_profile_step(profile);
    check_profile_equals_trace(path);
    char *text = ta_profile_timeline(profile);
    CHECK(!strstr(text, "time_ns") && strstr(text, "{\"step\":1,\"event\":6}"));
    assert_has(text, "\"duration_ns\": null");
}

enum { EVENTS = 5 * MAX_POINTS, SLOTS = 64 };

Test(times, readings_cover_a_long_run_and_have_each_buffer_under_its_last_role) {
    begin_with(TA_PROFILE_IMPORTED);
    ta_describe_the_rest();
    static size_t live[EVENTS + 1];
    static uint64_t times[EVENTS + 1];
    struct {
        void *ptr;
        size_t bytes;
    } slots[SLOTS] = {0};
    uint64_t seed = 1;
    for (size_t event = 1; event <= EVENTS; event++) {
        /* The last few hundred events take most of the time. */
        uint64_t gap = (event < EVENTS - 300 ? 1 : 1000) * (next_random(&seed) % MILLISECOND);
        times[event] = times[event - 1] + 1 + gap;
        ta_profile_set_time(profile, times[event]);
        __typeof__(&slots[0]) slot = &slots[random_size(&seed, SLOTS) - 1];
        if (slot->ptr) {
            DESCRIBE(slot->ptr, .role = "gradient");
            live[event] = live[event - 1] - slot->bytes;
            give(slot->ptr);
            slot->ptr = NULL;
        } else {
            slot->bytes = random_size(&seed, 4096);
            slot->ptr = take(slot->bytes);
            live[event] = live[event - 1] + slot->bytes;
        }
    }
    for (size_t i = 0; i < SLOTS; i++) {
        if (slots[i].ptr) {
            DESCRIBE(slots[i].ptr, .role = "gradient");
        }
    }
    check_profile_equals_trace(path);

    const struct device_report *cpu = device(0);
    CHECK(report.time == times[EVENTS] && cpu->reading_count <= MAX_READINGS + 1);
    uint64_t last = 0;
    for (size_t i = 0; i < cpu->reading_count; i++) {
        const struct point *point = &cpu->readings[i].point;
        CHECK(point->time == times[point->event] && point->bytes == live[point->event]);
        assert_size(point->roles.bytes[FIRST_ROLE], point->bytes);
        CHECK(last <= point->time && point->time - last <= report.time / (MAX_READINGS / 2));
        last = cpu->readings[i].until;
    }
    CHECK(last == report.time);
    for (size_t i = 0; i < cpu->point_count; i++) {
        CHECK(cpu->points[i].time == times[cpu->points[i].event]);
    }
}
