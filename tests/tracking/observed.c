/* Observed buffers and descriptions. Every test ends by comparing its profile with its trace. */
#include "tests/tracking/fixture.h"

#include "alloc/allocator.h"
#include "tracking/report/text.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <tensalloc/observed.h>
#include <unistd.h>

static char path[] = "/tmp/tensalloc-trace-XXXXXX";
static ta_observer *observer;

#define NEW_OBSERVER(...)                                                                          \
    ta_observer_new(&(ta_observer_options){.struct_size = sizeof(ta_observer_options), __VA_ARGS__})

/* An address that nothing is mapped at, so that the library would crash if it touched it. */
static const void *at(size_t number) { return (const void *)(16 * (number + 1)); }

static void observe(ta_observer *reporter, size_t number, size_t size) {
    CHECK(ta_observe_alloc(reporter, at(number), size) == TA_OK);
}

static void begin_again(void) {
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = path;
    ta_profile_free(profile);
    profile = ta_profile_begin(&options);
    CHECK(profile);
}

static void set_up(void) {
    close(mkstemp(path));
    allocator = ta_profiled_new(ta_host());
    observer = ta_observer_new(NULL);
    begin_again();
}

static void check_trace(void) { check_profile_equals_trace(path); }

static void tear_down(void) {
    ta_observer_free(observer);
    free_profile();
    unlink(path);
}

TestSuite(observed, .init = set_up, .fini = tear_down);

static size_t by_source(const char *name) { return bytes_of(device(0)->sources_at_peak, name); }

/* ---- Buffers ---- */

Test(observed, count_with_profiled_buffers_in_the_running_op) {
    ta_observer *heap = NEW_OBSERVER(.source = TA_SOURCE_MALLOC);
    ta_observer *files = NEW_OBSERVER(.source = TA_SOURCE_MAPPED);
    observe(files, 0, 4000);
    ta_scope *scope = op("conv");
    void *own = take(1);
    observe(observer, 1, 20);
    observe(heap, 2, 300);
    cr_assert(ta_observe_free(heap, at(2)));
    ta_scope_end(scope);
    give(own);

    cr_assert(held_by(TA_LABEL_NONE, "conv") == 321 && device(0)->ops[0].scratch == 300);
    cr_assert(by_source("tensor") == 21 && by_source("malloc") == 300 &&
              by_source("mapped") == 4000);
    assert_has(ta_profile_table(profile, 0, 0, 0), "mapped                  92.6%    3.9 KiB");
    ta_observer_free(heap);
    ta_observer_free(files);
    assert_size(device(0)->live, 20);
    check_trace();
}

Test(observed, a_later_profile_sees_the_older_ones) {
    ta_observer *files = NEW_OBSERVER(.source = TA_SOURCE_MAPPED);
    observe(files, 0, 1);
    ta_profile_end(profile);
    for (size_t i = 1; i <= 1000; i++) {
        observe(files, i, 100);
    }
    cr_assert(ta_observe_free(files, at(1)));
    begin_again();
    cr_assert(held_by(TA_LABEL_NONE, "(before profile)") == 99901 && by_source("mapped") == 99901);
    cr_assert(ta_observe_free(files, at(0)));
    assert_size(device(0)->live, 99900);
    cr_assert_null(device(0)->largest.items[0].op);
    check_trace();
    ta_observer_free(files);
}

Test(observed, an_unknown_free_changes_nothing_and_sets_no_error) {
    ta_observer *other = ta_observer_new(NULL);
    observe(observer, 0, 100);
    ta_set_error(TA_OK, "%s", "");
    cr_assert(!ta_observe_free(observer, at(1)) && !ta_observe_free(other, at(0)) &&
              !ta_observe_free(observer, NULL) && !ta_observe_free(NULL, at(0)));
    assert_size(device(0)->live, 100);
    cr_assert(ta_observe_free(observer, at(0)) && !ta_observe_free(observer, at(0)));
    cr_assert(ta_error_code() == TA_OK && device(0)->live == 0 && report.events == 2);
    ta_observer_free(other);
    check_trace();
}

Test(observed, a_second_buffer_at_an_address_replaces_the_first) {
    observe(observer, 0, 100);
    DESCRIBE(at(0), .role = "input");
    observe(observer, 0, 150);
    observe(observer, 0, 0);
    cr_assert(device(0)->peak == 150 && device(0)->live == 150 && by_role("input") == 0);
    cr_assert(ta_observe_free(observer, at(0)) && !ta_observe_free(observer, at(0)));
    check_trace();
}

Test(observed, bad_arguments_are_refused) {
    cr_assert_null(NEW_OBSERVER(.source = 3));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "3 is not a source");
    cr_assert_null(NEW_OBSERVER(.kind = 3));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "3 is not a kind");
    cr_assert_null(NEW_OBSERVER(.kind = TA_MEMORY_DEVICE, .device = -1));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "negative");
    const int bad_types[] = {-1, 1, 3, 256};
    for (size_t i = 0; i < COUNT(bad_types); i++) {
        cr_assert_null(NEW_OBSERVER(.kind = TA_MEMORY_DEVICE, .device_type = bad_types[i]));
        assert_error(TA_ERROR_INVALID_ARGUMENT, "bad device type");
    }
    cr_assert_null(ta_observer_new(&(ta_observer_options){0}));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "struct_size");
    cr_assert(ta_observe_alloc(NULL, at(0), 1) == TA_ERROR_INVALID_ARGUMENT &&
              ta_observe_alloc(observer, NULL, 1) == TA_ERROR_INVALID_ARGUMENT &&
              ta_observe_reserved(NULL, 1) == TA_ERROR_INVALID_ARGUMENT &&
              ta_observe_failure(NULL, 1) == TA_ERROR_INVALID_ARGUMENT);
    ta_observer_free(NULL);
    cr_assert(device(0)->peak == 0 && report.device_count == 1);
}

Test(observed, sizes_that_could_overflow_are_refused) {
    ta_observer *other = ta_observer_new(NULL);
    size_t most = (size_t)1 << 62;
    cr_assert_eq(ta_observe_alloc(observer, at(0), SIZE_MAX), TA_ERROR_OVERFLOW);
    observe(observer, 0, most);
    cr_assert_eq(ta_observe_alloc(other, at(1), 1), TA_ERROR_OVERFLOW);
    cr_assert(ta_observe_reserved(observer, most) == TA_OK &&
              ta_observe_reserved(other, 1) == TA_ERROR_OVERFLOW &&
              ta_observe_reserved(observer, 5) == TA_OK && ta_observe_reserved(other, 1) == TA_OK);
    cr_assert(device(0)->peak == most && device(0)->peak_reserved == most);
    ta_observer_free(other);
    check_trace();
}

Test(observed, a_total_stops_at_the_largest_size) {
    ta_scope *scope = op("huge");
    for (size_t i = 0; i < 4; i++) {
        observe(observer, 0, (size_t)1 << 62);
    }
    ta_scope_end(scope);
    assert_size(device(0)->ops[0].total, SIZE_MAX);
    check_trace();
}

/* ---- Devices, reserved bytes and failures ---- */

Test(observed, too_many_devices_are_refused_by_that_name) {
    ta_observer *all[MAX_DEVICES];
    for (int i = 0; i < MAX_DEVICES - 1; i++) {
        cr_assert(all[i] = NEW_OBSERVER(.kind = TA_MEMORY_DEVICE, .device = i));
    }
    cr_assert_null(NEW_OBSERVER(.kind = TA_MEMORY_PINNED));
    assert_error(TA_ERROR_INVALID_STATE, "256 devices");
    check_trace();
    cr_assert(all[MAX_DEVICES - 1] = NEW_OBSERVER(.kind = TA_MEMORY_PINNED));
    cr_assert_null(ta_profile_begin(NULL));
    assert_error(TA_ERROR_INVALID_STATE, "256 devices");
    for (size_t i = 0; i < MAX_DEVICES; i++) {
        ta_observer_free(all[i]);
    }
}

Test(observed, reserved_bytes_are_unknown_if_they_cannot_be_all) {
    ta_observe_reserved(observer, 1000);
    void *unreported = ta_alloc(allocator, 1000, 0);
    assert_has(ta_profile_json(profile), "\"peak_reserved_bytes\": 1000");
    observe(observer, 0, 1);
    assert_has(ta_profile_json(profile), "\"peak_reserved_bytes\": null");
    ta_free(allocator, unreported);
    check_trace();
}

Test(observed, a_buffer_list_leaves_out_mapped_files) {
    ta_observer *files = NEW_OBSERVER(.source = TA_SOURCE_MAPPED);
    observe(files, 0, 5000);
    observe(observer, 1, 70);
    observe(files, 2, 5000);
    ta_observe_free(files, at(0));
    check_trace();
    char *text = NULL;
    FILE *out = open_memstream(&text, &(size_t){0});
    cr_assert(ta_trace_write_buffer_list(path, NULL, out) == TA_OK && fclose(out) == 0);
    cr_assert_str_eq(text, "id,lower,upper,size\n1,1,4,70\n");
    free(text);
    ta_observer_free(files);
}

Test(observed, devices_are_named_by_their_type) {
    static const int types[] = {99, 10, 2, 0, 8};
    ta_observer *gpus[COUNT(types)];
    for (size_t i = 0; i < COUNT(types); i++) {
        gpus[i] = NEW_OBSERVER(.kind = TA_MEMORY_DEVICE, .device = 1, .device_type = types[i]);
        observe(gpus[i], 0, 1 << i);
    }
    struct user_base base = {.kind = TA_MEMORY_DEVICE};
    ta_allocator *custom = user_base_new(&base);
    custom->device_type = 10;
    ta_allocator *profiled = ta_profiled_new(custom);
    ta_free(profiled, ta_alloc(profiled, 77, 0));
    ta_release(profiled);
    ta_release(custom);

    static const struct holding expected[] = {{"cpu", 0},     {"cuda:1", 12}, {"metal:1", 16},
                                              {"rocm:0", 77}, {"rocm:1", 2},  {"device99:1", 1}};
    for (size_t i = 0; i < COUNT(expected); i++) {
        cr_assert_str_eq(device(i)->name, expected[i].name);
        assert_size(device(i)->peak, expected[i].bytes);
    }
    check_trace();
    char text[64] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    cr_assert_eq(ta_trace_write_buffer_list(path, "rocm:0", out), TA_OK);
    (void)fclose(out);
    cr_assert_str_eq(text, "id,lower,upper,size\n0,0,1,77\n");
    for (size_t i = 0; i < COUNT(types); i++) {
        ta_observer_free(gpus[i]);
    }
}

Test(observed, reserved_bytes_are_unknown_until_reported_and_then_add_up) {
    ta_observer *first = NEW_OBSERVER(.kind = TA_MEMORY_DEVICE);
    ta_observer *second = NEW_OBSERVER(.kind = TA_MEMORY_DEVICE);
    cr_assert(!device(1)->knows_reserved);
    ta_observe_reserved(first, 0);
    cr_assert(device(1)->knows_reserved && !device(0)->knows_reserved);
    ta_observe_reserved(first, 900);
    ta_observe_reserved(first, 500);
    ta_observe_reserved(second, 600);
    ta_observe_reserved(second, 200);
    assert_has(ta_profile_json(profile), "\"peak_reserved_bytes\": 1100");
    assert_has(ta_profile_json(profile), "\"peak_reserved_bytes\": null");
    check_trace();

    begin_again();
    assert_size(device(1)->peak_reserved, 700);
    ta_observer_free(first);
    ta_observe_reserved(second, 750);
    assert_has(ta_profile_table(profile, 0, 0, 0), "; reserved peak 750 B");
    check_trace();
    char *text = NULL;
    FILE *out = open_memstream(&text, &(size_t){0});
    cr_assert(ta_trace_write_perfetto(path, out) == TA_OK && fclose(out) == 0);
    assert_has(text, "{\"reserved_bytes\":750}");
    ta_observer_free(second);
}

Test(observed, a_failure_is_charged_to_the_running_op) {
    ta_scope *scope = op("conv");
    cr_assert(ta_observe_failure(observer, 5000) == TA_OK &&
              ta_observe_failure(observer, 0) == TA_OK);
    ta_scope_end(scope);
    assert_has(ta_profile_json(profile),
               "\"failed_request\": {\"bytes\": 5000, \"op\": [\"conv\"]}");
    check_trace();
    cr_assert(ta_observe_failure(observer, 1) == TA_OK && device(0)->failed.failure.bytes == 5000);
}

Test(observed, samples_count_neither_mapped_nor_foreign_bytes_twice) {
    ta_observer *files = NEW_OBSERVER(.source = TA_SOURCE_MAPPED);
    observe(files, 0, 5 * MIB);
    observe(observer, 1, 3 * MIB);
    check_trace();
    const struct coverage *coverage = &profile->analysis.coverage;
    assert_size(coverage->end.tracked, 3 * MIB);
    assert_size(coverage->end.held - coverage->start.held, 3 * MIB);
    ta_observer_free(files);
}

/* ---- Threads and fork ---- */

static pthread_mutex_t foreign_lock = PTHREAD_MUTEX_INITIALIZER;

/* Like a framework's pool, it reports under its own lock and hands one address to every thread. */
static void use_foreign_pool(size_t index, void *unused) {
    (void)unused;
    for (size_t i = 0; i < 2000; i++) {
        if (index == 0 && i % 400 == 0) {
            begin_again();
        }
        CHECK(pthread_mutex_lock(&foreign_lock) == 0);
        if (!ta_observe_free(observer, at(i % 7))) {
            observe(observer, i % 7, MIB);
            CHECK(DESCRIBE(at(i % 7), .role = "temporary") == TA_OK);
        }
        CHECK(ta_observe_reserved(observer, i) == TA_OK);
        CHECK(pthread_mutex_unlock(&foreign_lock) == 0);
        give(take(100));
    }
}

Test(observed, threads_report_under_their_own_lock_while_profiles_come_and_go) {
    run_threads(4, use_foreign_pool, NULL);
    /* Each address has been toggled an even number of times. */
    cr_assert(device(0)->live == 0 && device(0)->peak >= MIB && device(0)->peak < 8 * MIB);
    check_trace();
}

static void report_in_child(void *unused) {
    (void)unused;
    CHECK(ta_observe_free(observer, at(0)));
    observe(observer, 1, 7);
    CHECK(device(0)->live == 7);
    ta_profile_free(profile);
    profile = ta_profile_begin(NULL);
    CHECK(held_by(TA_LABEL_NONE, "(before profile)") == 7);
}

Test(observed, a_forked_child_has_a_copy_and_leaves_the_parent_alone) {
    observe(observer, 0, 100);
    cr_assert(survives_in_child(report_in_child, NULL));
    cr_assert(device(0)->live == 100 && ta_observe_free(observer, at(0)));
    check_trace();
}

/* ---- Descriptions ---- */

Test(observed, a_description_reaches_back_to_a_peak_that_has_passed) {
    ta_scope *scope = op("linear");
    ta_scope_label(scope, TA_LABEL_LINE, "a.py:1");
    ta_scope_label(scope, TA_LABEL_MODULE, "net.0");
    void *weight = take(24);
    ta_scope_end(scope);
    observe(observer, 0, 8);
    give(take(4));
    observe(observer, 1, 2);
    cr_assert(DESCRIBE(weight, .role = "temporary", .name = "w\"\n", .dtype = "float32") == TA_OK &&
              DESCRIBE(weight, .role = "parameter", .shape = (int64_t[]){2, 3}, .rank = 2) ==
                  TA_OK &&
              DESCRIBE(at(0), .shape = (int64_t[]){0}, .rank = 0) == TA_OK &&
              DESCRIBE(at(1), .role = "input") == TA_OK);
    give(weight);

    cr_assert(by_role("parameter") == 24 && by_role("(none)") == 12);
    assert_size(device(0)->roles_at_peak.count, 2);
    assert_has(ta_profile_json(profile),
               "\"largest_at_peak\": [\n"
               "        {\"bytes\": 24, \"name\": \"w\\\"\\u000a\", \"shape\": [2, 3], "
               "\"dtype\": \"float32\", \"role\": \"parameter\", \"op\": \"linear\", "
               "\"line\": \"a.py:1\", \"module\": \"net.0\", \"library_line\": null},\n"
               "        {\"bytes\": 8, \"name\": null, \"shape\": [], \"dtype\": null, "
               "\"role\": null, \"op\": \"(no op)\", \"line\": null, \"module\": null, "
               "\"library_line\": null},\n"
               "        {\"bytes\": 4, \"name\": null, \"shape\": null, \"dtype\": null, "
               "\"role\": null, \"op\": \"(no op)\", \"line\": null, \"module\": null, "
               "\"library_line\": null}\n      ]");
    assert_has(ta_profile_table(profile, 0, 0, 0),
               "24 B  parameter, [2, 3], float32, w\"\\x0a\n                    linear, a.py:1\n");
    check_trace();
}

Test(observed, a_bad_description_changes_nothing) {
    int64_t extents[TA_MAX_RANK + 1] = {0};
    observe(observer, 0, 100);
    cr_assert_eq(DESCRIBE(at(1), .role = "input"), TA_ERROR_INVALID_ARGUMENT);
    assert_error(TA_ERROR_INVALID_ARGUMENT, "no observed or profiled buffer starts at 0x20");
    DESCRIBE(at(0), .role = "input", .rank = 1);
    assert_error(TA_ERROR_INVALID_ARGUMENT, "the shape is NULL");
    DESCRIBE(at(0), .role = "input", .shape = extents, .rank = COUNT(extents));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "the rank is 65");
    DESCRIBE(at(0), .role = "input", .shape = (int64_t[]){1, -1}, .rank = 2);
    assert_error(TA_ERROR_INVALID_ARGUMENT, "extent 1 of the shape is negative");
    cr_assert(DESCRIBE(NULL, .role = "input") == TA_ERROR_INVALID_ARGUMENT &&
              ta_describe_memory(at(0), NULL) == TA_ERROR_INVALID_ARGUMENT);
    ta_profile_end(profile);
    cr_assert(DESCRIBE(at(0), .role = "input") == TA_OK && by_role("(none)") == 100);
    begin_again();
    assert_size(by_role("(none)"), 100);
}

Test(observed, the_longest_description_is_kept_and_fits_the_table) {
    char text[2 * MAX_NAME_BYTES] = "";
    int64_t extents[TA_MAX_RANK];
    memset(text, 'x', sizeof text - 1);
    for (size_t i = 0; i < COUNT(extents); i++) {
        extents[i] = INT64_MAX;
    }
    ta_scope *scope = op(text);
    observe(observer, 0, 100);
    ta_scope_end(scope);
    cr_assert_eq(DESCRIBE(at(0), .role = text, .name = text, .dtype = text, .shape = extents,
                          .rank = COUNT(extents)),
                 TA_OK);
    const struct buffer_figures *largest = device(0)->largest.items;
    cr_assert(strlen(largest->name) == MAX_NAME_BYTES && largest->shape.rank == TA_MAX_RANK &&
              largest->shape.extents[TA_MAX_RANK - 1] == INT64_MAX);
    char *table = ta_profile_table(profile, 0, 60, 0);
    cr_assert(strstr(table, "largest at the peak") && strstr(table, "by role"));
    for (char *rest = table, *line; (line = strsep(&rest, "\n"));) {
        CHECK(name_columns(line) <= 60);
    }
    free(table);
    check_trace();
}

Test(observed, the_tables_of_descriptions_stop_growing) {
    observe(observer, 0, 100);
    for (int64_t i = 0; i <= MAX_SHAPES; i++) {
        char text[24];
        (void)snprintf(text, sizeof text, "%ld", (long)i);
        CHECK(DESCRIBE(at(0), .role = text, .name = text, .shape = &i, .rank = 1) == TA_OK);
    }
    const struct buffer_figures *largest = device(0)->largest.items;
    cr_assert(strcmp(largest->name, "(other)") == 0 && !largest->shape.extents);
    assert_size(by_role("(other)"), 100);
    check_trace();
}

static size_t trace_size(void) {
    struct stat status;
    check_trace();
    CHECK(stat(path, &status) == 0);
    return (size_t)status.st_size;
}

Test(observed, describing_a_buffer_again_adds_nothing_to_the_trace) {
    observe(observer, 0, 100);
    for (size_t i = 0; i < 10000; i++) {
        CHECK(DESCRIBE(at(0), .role = "parameter", .name = "weight") == TA_OK);
    }
    assert_at_most(trace_size(), 256);
}

/* ---- Against a plain model, which copies every buffer at each new peak ---- */

enum { SLOTS = 150 };
static const char *const roles[] = {"(none)", "parameter", "gradient", "activation"};
static const char *const sources[] = {"tensor", "malloc", "mapped"};

struct model_buffer {
    size_t bytes; /* 0 if the slot is empty */
    size_t birth;
    size_t source;
    size_t role;
};

struct model {
    struct model_buffer now[SLOTS];
    struct model_buffer at_peak[SLOTS];
    size_t live;
    size_t peak;
};

static int compare_model_buffers(const void *left, const void *right) {
    const struct model_buffer *a = left;
    const struct model_buffer *b = right;
    return a->bytes != b->bytes ? larger_first(a->bytes, b->bytes)
                                : larger_first(b->birth, a->birth);
}

static void check_against(const struct model *model) {
    struct model_buffer sorted[SLOTS];
    memcpy(sorted, model->at_peak, sizeof sorted);
    qsort(sorted, SLOTS, sizeof *sorted, compare_model_buffers);
    size_t in_role[COUNT(roles)] = {0};
    size_t in_source[COUNT(sources)] = {0};
    const struct device_report *cpu = device(0);
    size_t count = 0;
    for (; count < SLOTS && sorted[count].bytes > 0; count++) {
        const struct model_buffer *buffer = &sorted[count];
        in_role[buffer->role] += buffer->bytes;
        in_source[buffer->source] += buffer->bytes;
        if (count < cpu->largest.count) {
            const char *role = cpu->largest.items[count].role;
            CHECK(cpu->largest.items[count].bytes == buffer->bytes);
            CHECK(strcmp(role ? role : "(none)", roles[buffer->role]) == 0);
        }
    }
    CHECK(cpu->peak == model->peak && cpu->largest.count == min_size(count, MAX_LARGEST));
    for (size_t i = 0; i < COUNT(roles); i++) {
        CHECK(bytes_of(cpu->roles_at_peak, roles[i]) == in_role[i]);
    }
    for (size_t i = 0; i < COUNT(sources); i++) {
        CHECK(bytes_of(cpu->sources_at_peak, sources[i]) == in_source[i]);
    }
}

static void play_one_event(struct model *model, ta_observer *const *observers, uint64_t *seed,
                           size_t time) {
    size_t slot = next_random(seed) % SLOTS;
    struct model_buffer *buffer = &model->now[slot];
    if (buffer->bytes == 0) {
        /* Few sizes, so that there are many ties. */
        *buffer = (struct model_buffer){1 + next_random(seed) % 12, time, slot % COUNT(sources), 0};
        observe(observers[buffer->source], slot, buffer->bytes);
        model->live += buffer->bytes;
        if (model->live > model->peak) {
            model->peak = model->live;
            memcpy(model->at_peak, model->now, sizeof model->now);
        }
    } else if (next_random(seed) % 2) {
        buffer->role = next_random(seed) % COUNT(roles);
        CHECK(DESCRIBE(at(slot), .role = roles[buffer->role]) == TA_OK);
        if (model->at_peak[slot].birth == buffer->birth) {
            model->at_peak[slot].role = buffer->role;
        }
    } else {
        CHECK(ta_observe_free(observers[buffer->source], at(slot)));
        model->live -= buffer->bytes;
        buffer->bytes = 0;
    }
}

Test(observed, sources_roles_and_the_largest_match_a_plain_model) {
    for (uint64_t run = 1; run <= rounds(4, 100); run++) {
        uint64_t seed = run;
        struct model model = {0};
        ta_observer *observers[COUNT(sources)];
        for (size_t i = 0; i < COUNT(sources); i++) {
            observers[i] = NEW_OBSERVER(.source = i);
        }
        begin_again();
        for (size_t time = 1; time <= 3000; time++) {
            play_one_event(&model, observers, &seed, time);
            if (time % 37 == 0) {
                check_against(&model);
            }
        }
        check_trace();
        check_against(&model);
        for (size_t i = 0; i < COUNT(sources); i++) {
            ta_observer_free(observers[i]);
        }
    }
}
