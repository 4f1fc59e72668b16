/* A profile, its reports and the reading of its trace, with each request for records failing in
 * turn. A call that is refused is made again, so the figures must come out as with no fault. */
#include "tests/faults/inject.h"
#include "tests/support/support.h"

#include <stdio.h>
#include <sys/mman.h>
#include <tensalloc/observed.h>
#include <tensalloc/retainers.h>
#include <unistd.h>

/* One run of the program with one planned fault. It is shared with the child that makes the run. */
struct fault_run {
    size_t position;
    bool lasting;
    bool struck;
    size_t refusals;
    size_t misses;
    char path[32];
    char expected[4096];
};

static struct fault_run *run;

static bool refused(bool failed) {
    if (failed) {
        CHECK(fault_has_struck() && ta_error_code() == TA_ERROR_OUT_OF_MEMORY);
        ta_set_error(TA_OK, "%s", "");
        run->refusals++;
        fault_heal();
    }
    return failed;
}

#define RETRIED(result, call) CHECK(!refused(!((result) = (call))) || ((result) = (call)))
#define RETRIED_STATUS(call) CHECK(!refused((call) != TA_OK) || (call) == TA_OK)

static void name_retainer(void *search, const ta_leak *leak) {
    *(ta_search *)search = (ta_search){sizeof(ta_search),
                                       leak->id,
                                       leak->bytes,
                                       leak->bytes,
                                       false,
                                       1,
                                       {{"history", TA_RETAINED_DIRECTLY, leak->bytes, 0}}};
}

static void leak_and_search(ta_profile *profile, ta_allocator *allocator) {
    void *leaked[12];
    for (size_t i = 0; i < COUNT(leaked); i++) {
        RETRIED(leaked[i], ta_alloc(allocator, 50, 0));
        CHECK(ta_profile_step(profile) == TA_OK);
    }
    ta_search search = {0};
    RETRIED_STATUS(ta_visit_leaks(name_retainer, &search));
    RETRIED_STATUS(ta_note_search(&search));
    for (size_t i = 0; i < COUNT(leaked); i++) {
        ta_free(allocator, leaked[i]);
    }
}

static ta_profile *run_profile(ta_allocator *allocator) {
    enum { OPS = 18 }; /* more than any array starts with */
    void *buffers[1 + OPS];
    ta_scope *scopes[OPS];
    ta_profile *profile = NULL;
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = run->path;
    RETRIED(buffers[OPS], ta_alloc(allocator, 7, 0));
    RETRIED(profile, ta_profile_begin(&options));
    for (size_t i = 0; i < OPS; i++) {
        const char name[] = {(char)('a' + i), '\0'};
        RETRIED(scopes[i], ta_scope_begin(name, i % 8 == 7 ? TA_SCOPE_OP : TA_SCOPE_USER));
        RETRIED_STATUS(ta_scope_label(scopes[i], TA_LABEL_LINE, name));
        RETRIED(buffers[i], ta_alloc(allocator, 100 + i, 0));
        CHECK(ta_profile_step(profile) == TA_OK);
    }
    for (size_t i = 0; i < OPS; i++) {
        ta_scope_end(scopes[i]);
        ta_free(allocator, buffers[i]);
    }
    leak_and_search(profile, allocator);
    ta_free(allocator, buffers[OPS]);
    ta_profile_end(profile);
    return profile;
}

static void check_figures(const ta_profile *profile) {
    char *csv = NULL;
    RETRIED(csv, ta_profile_csv(profile));
    if (run->expected[0] == '\0') {
        (void)snprintf(run->expected, sizeof run->expected, "%s", csv);
    }
    CHECK(strcmp(csv, run->expected) == 0);
    free(csv);
}

static void follow_trace(void) {
    ta_trace_follower *follower = NULL;
    RETRIED(follower, ta_trace_follow(run->path));
    RETRIED_STATUS(ta_trace_catch_up(follower, NULL));
    check_figures(ta_trace_follower_profile(follower));
    char *current = NULL;
    RETRIED(current, ta_trace_follower_json(follower));
    free(current);
    ta_trace_follower_free(follower);
}

static void run_program(void *unused) {
    (void)unused;
    struct user_base base = {0};
    FILE *out = fopen("/dev/null", "w");
    CHECK(out);
    /* A thread's stack of scopes lasts as long as it does. */
    ta_profile *profile = ta_profile_begin(NULL);
    ta_scope_end(ta_scope_begin("first", TA_SCOPE_OP));
    ta_profile_free(profile);
    long outstanding = fault_outstanding();
    ta_allocator *upstream = user_base_new(&base);

    fault_plan(run->position, run->lasting);
    ta_allocator *allocator = NULL;
    RETRIED(allocator, ta_profiled_new(upstream));
    profile = run_profile(allocator);
    check_figures(profile);
    ta_profile_free(profile);
    follow_trace();
    RETRIED(profile, ta_trace_read(run->path));
    check_figures(profile);
    char *texts[3];
    RETRIED(texts[0], ta_profile_table(profile, 0, 0, TA_LABEL_LINE));
    RETRIED(texts[1], ta_profile_json(profile));
    RETRIED(texts[2], ta_profile_timeline(profile));
    RETRIED_STATUS(ta_trace_write_perfetto(run->path, out));
    RETRIED_STATUS(ta_trace_write_buffer_list(run->path, NULL, out));
    RETRIED_STATUS(ta_trace_write_snapshot(run->path, out));
    run->struck = fault_has_struck();

    for (size_t i = 0; i < COUNT(texts); i++) {
        free(texts[i]);
    }
    ta_profile_free(profile);
    ta_release(allocator);
    ta_release(upstream);
    (void)fclose(out);
    CHECK(base.live_bytes == 0 && fault_outstanding() == outstanding);
}

Test(profiler_faults, each_refusal_is_clean_and_changes_no_figure) {
    run = mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(run, MAP_FAILED);
    *run = (struct fault_run){.position = SIZE_MAX, .path = "/tmp/tensalloc-trace-XXXXXX"};
    close(mkstemp(run->path));
    cr_assert(survives_in_child(run_program, NULL) && strstr(run->expected, "cpu,\"r\",1,117,"));
    size_t stride = fault_stride(13);
    for (int lasting = 0; lasting < 2; lasting++) {
        run->lasting = lasting;
        run->struck = true;
        for (run->position = 0; run->struck; run->position += stride) {
            if (!survives_in_child(run_program, NULL)) {
                cr_assert_fail("call %zu, lasting %d", run->position, lasting);
            }
        }
    }
    unlink(run->path);
    cr_assert_geq(run->refusals * stride, 1000);
}

/* ---- A bounded trace ---- */

static void run_service(ta_allocator *allocator, size_t requests) {
    for (size_t i = 0; i < requests; i++) {
        ta_scope *scope = ta_scope_begin("request", TA_SCOPE_OP);
        ta_free(allocator, ta_alloc(allocator, 100, 0));
        ta_scope_end(scope);
    }
}

static void write_bounded_trace(void *unused) {
    (void)unused;
    struct user_base base = {0};
    ta_allocator *allocator = ta_profiled_new(user_base_new(&base));
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = run->path;
    options.trace_limit = TA_MIN_TRACE_LIMIT;
    ta_profile *profile = ta_profile_begin(&options);
    ta_scope *service = ta_scope_begin("service", TA_SCOPE_USER);
    leak_and_search(profile, allocator);
    CHECK(ta_alloc(allocator, 7, 0));
    run_service(allocator, 6000);
    ta_scope_end(service);
    ta_profile_end(profile);
    check_figures(profile);
}

static void read_bounded_trace(void *unused) {
    (void)unused;
    long outstanding = fault_outstanding();
    fault_plan(run->position, run->lasting);
    follow_trace();
    run->struck = fault_has_struck();
    CHECK(fault_outstanding() == outstanding);
}

Test(profiler_faults, a_follower_that_has_no_memory_for_a_state_takes_it_at_the_next_call) {
    run = mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(run, MAP_FAILED);
    *run = (struct fault_run){.struck = true, .path = "/tmp/tensalloc-trace-XXXXXX"};
    close(mkstemp(run->path));
    cr_assert(survives_in_child(write_bounded_trace, NULL));
    ta_profile *read = ta_trace_read(run->path);
    char *json = ta_profile_json(read);
    cr_assert(strstr(json, "has dropped"));
    free(json);
    ta_profile_free(read);
    size_t stride = fault_stride(5);
    for (; run->struck; run->position += stride) {
        if (!survives_in_child(read_bounded_trace, NULL)) {
            cr_assert_fail("call %zu", run->position);
        }
    }
    unlink(run->path);
    cr_assert_geq(run->refusals * stride, 100);
}

/* ---- Observed buffers, whose reports are not made again ---- */

static size_t count_of(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text++) {
        count++;
    }
    return count;
}

static void check_observed_report(const ta_profile *profile, size_t recorded, size_t described,
                                  size_t missed) {
    char *json = NULL;
    RETRIED(json, ta_profile_json(profile));
    char part[64];
    (void)snprintf(part, sizeof part, "\"peak_bytes\": %zu,", 100 * recorded);
    CHECK(strstr(json, part));
    const char *folded = strstr(json, "largest_folded");
    described += count_of(folded, "\"dtype\": \"int8\"");
    CHECK(count_of(json, "\"dtype\": \"int8\"") == described);
    CHECK(count_of(json, "\"shape\": [100]") == described);
    (void)snprintf(part, sizeof part, "no memory to record %zu of", missed);
    CHECK(strstr(json, missed > 0 ? part : "\"warnings\": []"));
    free(json);
}

static void observe_buffers(void *unused) {
    (void)unused;
    enum { BUFFERS = 20 }; /* more than any array starts with */
    static const char addresses[BUFFERS];
    const ta_description description = {sizeof description,     "input", "x",   "int8",
                                        (const int64_t[]){100}, 1,       "net", 0};
    long outstanding = fault_outstanding();
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = run->path;
    ta_profile *profile = ta_profile_begin(&options);
    fault_plan(run->position, run->lasting);
    ta_observer *observer = NULL;
    RETRIED(observer, ta_observer_new(NULL));

    bool is_recorded[BUFFERS];
    size_t recorded = 0;
    size_t described = 0;
    for (size_t i = 0; i < BUFFERS; i++) {
        is_recorded[i] = !refused(ta_observe_alloc(observer, &addresses[i], 100) != TA_OK);
        if (is_recorded[i]) {
            recorded++;
            described += !refused(ta_describe_memory(&addresses[i], &description) != TA_OK);
        }
    }
    for (size_t i = 0; i < BUFFERS; i++) {
        CHECK(ta_observe_free(observer, &addresses[i]) == is_recorded[i]);
    }
    ta_observer_free(observer);
    ta_profile_end(profile);
    check_observed_report(profile, recorded, described, BUFFERS - recorded);
    ta_profile_free(profile);
    RETRIED(profile, ta_trace_read(run->path));
    check_observed_report(profile, recorded, described, BUFFERS - recorded);
    ta_profile_free(profile);
    run->struck = fault_has_struck();
    run->misses += BUFFERS - recorded;
    CHECK(fault_outstanding() == outstanding);
}

Test(profiler_faults, an_observed_buffer_that_cannot_be_recorded_is_left_out_with_a_warning) {
    run = mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(run, MAP_FAILED);
    *run = (struct fault_run){.struck = true, .path = "/tmp/tensalloc-trace-XXXXXX"};
    close(mkstemp(run->path));
    for (; run->struck; run->position++) {
        if (!survives_in_child(observe_buffers, NULL)) {
            cr_assert_fail("call %zu", run->position);
        }
    }
    unlink(run->path);
    cr_assert_gt(run->misses, 0);
}

/* ---- A second profile beside the first ---- */

static void overlap_profiles(void *unused) {
    (void)unused;
    enum { BUFFERS = 40 }; /* more than any array starts with, before and after the second begins */
    static const char addresses[BUFFERS];
    long outstanding = fault_outstanding();
    ta_observer *observer = ta_observer_new(NULL);
    ta_profile *profiles[2] = {ta_profile_begin(NULL)};
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.flags = TA_PROFILE_ALONGSIDE;
    for (size_t i = 0; i < BUFFERS; i++) {
        if (i == BUFFERS / 2) {
            fault_plan(run->position, false);
            RETRIED(profiles[1], ta_profile_begin(&options));
        }
        refused(ta_observe_alloc(observer, &addresses[i], 100) != TA_OK);
    }
    run->struck = fault_has_struck();
    fault_plan(SIZE_MAX, false);
    ta_observer_free(observer);
    for (size_t i = 0; i < COUNT(profiles); i++) {
        char *json = ta_profile_json(profiles[i]);
        bool has_missed = strstr(json, "no memory to record 1 of");
        CHECK(strstr(json, has_missed ? "\"peak_bytes\": 3900," : "\"peak_bytes\": 4000,"));
        CHECK(strstr(json, "\"live_bytes\": 0,"));
        run->misses += has_missed;
        free(json);
        ta_profile_free(profiles[i]);
    }
    CHECK(fault_outstanding() == outstanding);
}

Test(profiler_faults, overlapping_profiles_count_a_buffer_or_warn_of_it) {
    run = mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(run, MAP_FAILED);
    for (run->struck = true; run->struck; run->position++) {
        if (!survives_in_child(overlap_profiles, NULL)) {
            cr_assert_fail("call %zu", run->position);
        }
    }
    cr_assert(run->misses > 0 && run->refusals > 0);
}
