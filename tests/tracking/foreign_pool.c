/* A framework's own pool: reserved bytes over time, the account of running out of memory, and
 * imported records of one. Every test ends by comparing its profile with its trace. */
#include "tests/tracking/fixture.h"

#include <stdio.h>
#include <tensalloc/observed.h>
#include <unistd.h>

static char path[] = "/tmp/tensalloc-trace-XXXXXX";
static ta_observer *pool;

static ta_observer *new_pool(void) {
    return ta_observer_new(&(ta_observer_options){.struct_size = sizeof(ta_observer_options),
                                                  .kind = TA_MEMORY_DEVICE});
}

static void begin_with(uint64_t flags) {
    ta_profile_free(profile);
    profile =
        ta_profile_begin(&(ta_profile_options){sizeof(ta_profile_options), path, -1, flags, 0});
    CHECK(profile);
}

static void set_up(void) {
    close(mkstemp(path));
    pool = new_pool();
    begin_with(0);
}

static void tear_down(void) {
    check_profile_equals_trace(path);
    free_profile();
    ta_observer_free(pool);
    unlink(path);
}

TestSuite(foreign_pool, .init = set_up, .fini = tear_down);

static const void *at(size_t number) { return (const void *)(16 * (number + 1)); }

static void observe_in(const char *name, const char *line, size_t number, size_t size) {
    ta_scope *scope = op(name);
    ta_scope_label(scope, TA_LABEL_LINE, line);
    CHECK(ta_observe_alloc(pool, at(number), size) == TA_OK);
    ta_scope_end(scope);
}

static void assert_cause(const char *cause) {
    char field[64];
    (void)snprintf(field, sizeof field, "\"cause\": %s,", cause);
    assert_has(ta_profile_json(profile), field);
}

Test(foreign_pool, each_cause_is_named) {
    static const struct {
        size_t live, reserved, free, capacity, request;
        const char *cause;
    } cases[] = {
        {900, 920, 80, 1000, 200, "\"live tensors\""},
        {900, 920, 80, 0, 200, "\"live tensors\""},
        {970, 990, 10, 1000, 25, "\"live tensors\""}, /* it would fit, but the device is full */
        {500, 1000, 0, 1000, 600, "\"live tensors\""},
        {500, 1000, 0, 1000, 500, "\"fragmentation\""},
        {500, 900, 100, 0, 450, "\"fragmentation\""},
        {100, 100, 900, 1000, 1001, "\"request\""},
        {100, 100, 50, 1000, 60, "\"other users\""},
        {500, 500, 100, 1000, 700, "\"other users\""},
        {700, 700, 10, 1000, 100, "\"live tensors\""},
        {100, 100, 900, 0, 200, "null"},  /* a limit that we were not told */
        {100, 100, 900, 0, 1001, "null"}, /* too large, or the device is shared */
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ta_observe_reserved(pool, cases[i].reserved);
        ta_observe_alloc(pool, at(0), cases[i].live);
        cr_assert(ta_observe_exhaustion(pool, cases[i].request, cases[i].free, cases[i].capacity) ==
                  TA_OK);
        assert_cause(cases[i].cause);
    }
    assert_has(ta_profile_table(profile, 0, 0, 0), "It was the last of 12 that did.");
}

Test(foreign_pool, no_cause_is_named_without_the_allocators_figures) {
    ta_observe_alloc(pool, at(0), 900);
    ta_observe_exhaustion(pool, 200, 100, 1000);
    assert_cause("null");
    ta_observe_reserved(pool, 900);
    ta_observe_failure(pool, 200);
    assert_cause("null");
    assert_has(ta_profile_json(profile), "\"explanation\": null");
    cr_assert(ta_observe_exhaustion(NULL, 1, 1, 1) == TA_ERROR_INVALID_ARGUMENT);
}

Test(foreign_pool, another_pools_idle_memory_is_not_fragmentation) {
    ta_observer *other = new_pool();
    ta_observe_reserved(other, 800);
    ta_observe_reserved(pool, 150);
    ta_observe_alloc(pool, at(0), 150);
    ta_observe_exhaustion(pool, 100, 50, 1000);
    assert_cause("\"other users\"");
    assert_has(ta_profile_table(profile, 0, 1000, 0), "others had taken 800 B");
    ta_observer_free(other);
}

Test(foreign_pool, the_holders_are_those_at_the_failure) {
    ta_observe_reserved(pool, 1000);
    observe_in("embedding", "a.py:1", 0, 900);
    ta_observe_free(pool, at(0));
    observe_in("linear", "a.py:2", 0, 300);
    observe_in("gelu", "a.py:2", 1, 200);
    observe_in("linear", "a.py:3", 2, 100);
    ta_scope *scope = op("softmax");
    ta_scope_label(scope, TA_LABEL_LINE, "a.py:4");
    ta_observe_exhaustion(pool, 500, 0, 1000);
    ta_scope_end(scope);
    ta_observe_free(pool, at(0));

    const struct failure_figures *failed = &device(0)->failed;
    cr_assert(failed->by_op.count == 2 && failed->by_line.count == 2 && !failed->went_on);
    cr_assert(strcmp(failed->by_op.items[0].name, "linear") == 0);
    cr_assert(failed->by_op.items[0].bytes == 400 && failed->by_line.items[0].bytes == 500);
    assert_has(ta_profile_table(profile, 0, 0, 0),
               "a request for 500 B ran out of memory\n  in softmax\n  line a.py:4\n"
               "Its allocator had reserved 1000 B, of which 600 B was in live tensors");
    assert_has(ta_profile_table(profile, 0, 0, 0), "83.3%      500 B");
    observe_in("linear", "a.py:2", 0, 1);
    assert_has(ta_profile_table(profile, 0, 0, 0), "The program went on allocating.");
}

Test(foreign_pool, reserved_bytes_are_on_the_timeline_and_in_the_steps) {
    enum { STEPS = 3 * MAX_POINTS, SPIKE = 4001 };
    for (size_t step = 0; step < STEPS; step++) {
        ta_observe_reserved(pool, step == SPIKE ? 9000 : 2000);
        ta_observe_alloc(pool, at(0), step == SPIKE ? 1 : 1000);
        ta_observe_free(pool, at(0));
        ta_observe_reserved(pool, 100);
        ta_profile_step(profile);
    }
    const struct device_report *gpu = device(0);
    size_t spikes = 0;
    for (size_t i = 0; i < gpu->point_count; i++) {
        CHECK(gpu->points[i].reserved == 2000 || gpu->points[i].reserved == 9000);
        spikes += gpu->points[i].reserved == 9000;
    }
    cr_assert(spikes >= 1 && spikes <= 2);
    assert_size(gpu->steps[SPIKE / 2].step.peak_reserved, 9000);
    assert_size(gpu->steps[SPIKE / 2 + 1].step.peak_reserved, 2000);
    assert_has(ta_profile_timeline(profile), "\"reserved_bytes\":9000");
    assert_has(ta_profile_json(profile), "\"reserved_bytes\": 100,");
    assert_has(ta_profile_table(profile, 0, 0, 0), "at end   reserved  peak in");
}

Test(foreign_pool, an_imported_profile_leaves_unknown_what_it_cannot_tell) {
    cr_assert(ta_profile_set_time(profile, 1) == TA_ERROR_INVALID_STATE);
    begin_with(TA_PROFILE_IMPORTED);
    cr_assert(ta_profile_set_time(profile, 7000000) == TA_OK);
    ta_profile_set_time(profile, 5);
    observe_in("small", "a.py:1", 0, 10);
    observe_in("large", "a.py:2", 1, 300);
    ta_profile_sample(TA_MOMENT_ANY);
    ta_profile_end(profile);

    assert_has(ta_profile_json(profile), "\"process\": null");
    assert_has(ta_profile_json(profile),
               "[\n        {\"name\": \"large\", \"calls\": null, \"total_bytes\": 300, "
               "\"peak_bytes\": null, \"scratch_bytes\": null, \"retained_bytes\": null}");
    assert_has(ta_profile_csv(profile), "cuda:0,\"large\",,300,,,,300\n");
    assert_has(ta_profile_table(profile, 0, 0, 0), "scratch and retained are unknown");
    char *text = NULL;
    FILE *out = open_memstream(&text, &(size_t){0});
    cr_assert(ta_trace_write_perfetto(path, out) == TA_OK && fclose(out) == 0);
    cr_assert(strstr(text, "\"ts\":7000.000") && !strstr(text, "scratch"));
    free(text);
}
