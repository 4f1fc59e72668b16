/* A running profile for a test, and its figures as the report has them. */
#ifndef TESTS_TRACKING_FIXTURE_H
#define TESTS_TRACKING_FIXTURE_H

#include "tests/support/support.h"
#include "tracking/profiler.h"
#include "tracking/report/report.h"

static ta_allocator *allocator;
static ta_profile *profile;
static struct report report;

static inline void begin_profile(void) {
    allocator = ta_profiled_new(ta_host());
    profile = ta_profile_begin(NULL);
}

static inline void free_profile(void) {
    report_destroy(&report);
    ta_profile_free(profile);
    ta_release(allocator);
}

/* Takes the report again, which ends the life of the last result. */
static inline const struct device_report *device(size_t index) {
    report_destroy(&report);
    CHECK(report_take(&report, &profile->analysis) && index < report.device_count);
    return &report.devices[index];
}

/* Also checks that the groups add up to the peak. */
static inline size_t held_by(ta_label label, const char *name) {
    const struct device_report *cpu = device(0);
    struct holdings holdings = cpu->live_at_peak[label];
    size_t sum = 0;
    size_t found = 0;
    for (size_t i = 0; i < holdings.count; i++) {
        sum += holdings.items[i].bytes;
        found += strcmp(holdings.items[i].name, name) == 0 ? holdings.items[i].bytes : 0;
    }
    CHECK(sum == cpu->peak);
    return found;
}

static inline size_t bytes_of(struct holdings holdings, const char *name) {
    for (size_t i = 0; i < holdings.count; i++) {
        if (strcmp(holdings.items[i].name, name) == 0) {
            return holdings.items[i].bytes;
        }
    }
    return 0;
}

static inline size_t by_role(const char *name) { return bytes_of(device(0)->roles_at_peak, name); }

#define DESCRIBE(address, ...)                                                                     \
    ta_describe_memory(address,                                                                    \
                       &(ta_description){.struct_size = sizeof(ta_description), __VA_ARGS__})

static inline void assert_has(char *text, const char *part) {
    cr_assert(strstr(text, part), "no '%s' in:\n%s", part, text);
    free(text);
}

static inline void check_same(char *live, char *read) {
    CHECK(live && read && strcmp(live, read) == 0);
    free(live);
    free(read);
}

/* Ends the profile, whose trace is at `path`. */
static inline void check_profile_equals_trace(const char *path) {
    ta_profile_end(profile);
    ta_profile *read = ta_trace_read(path);
    CHECK(read && ta_profile_trace_status(read) == TA_OK);
    check_same(ta_profile_json(profile), ta_profile_json(read));
    check_same(ta_profile_timeline(profile), ta_profile_timeline(read));
    check_same(ta_profile_table(profile, 0, 0, 0), ta_profile_table(read, 0, 0, 0));
    check_same(ta_profile_summary(profile, 0, 0, 0), ta_profile_summary(read, 0, 0, 0));
    ta_profile_free(read);
}

static inline ta_scope *op(const char *name) { return ta_scope_begin(name, TA_SCOPE_OP); }
static inline ta_scope *user(const char *name) { return ta_scope_begin(name, TA_SCOPE_USER); }
static inline void *take(size_t size) { return ta_alloc(allocator, size, 0); }
static inline void give(void *buffer) { ta_free(allocator, buffer); }

/* One op at one line, which makes one buffer. */
static inline void *take_in(const char *name, const char *line, size_t size) {
    ta_scope *scope = op(name);
    ta_scope_label(scope, TA_LABEL_LINE, line);
    void *buffer = take(size);
    ta_scope_end(scope);
    return buffer;
}

#endif
