/* Traces with a limit: that they keep to it, and still give the figures of the whole run. */
#include "tests/tracking/trace_fixture.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tensalloc/fit.h>
#include <tensalloc/retainers.h>
#include <unistd.h>

TestSuite(bounded, .init = set_up, .fini = tear_down);

static ta_profile *try_to_begin(const char *name, uint64_t limit) {
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = name;
    options.trace_limit = limit;
    options.rank = 3;
    return ta_profile_begin(&options);
}

static void begin(uint64_t limit) {
    profile = try_to_begin(path, limit);
    CHECK(profile);
}

static size_t file_size(void) {
    struct stat status;
    CHECK(fstat(file, &status) == 0);
    return (size_t)status.st_size;
}

static uint64_t part_now(void) {
    return part_at(profile->trace->output.part_bytes, profile->trace->output.block_offset);
}

/* Four events each. */
static void run_ops(size_t count) {
    for (size_t i = 0; i < count; i++) {
        give(take_in("f", "a.py:1", 1 + i % 1000));
    }
}

static void run_until_part(uint64_t part) {
    while (part_now() < part) {
        run_ops(1);
        CHECK(profile->trace->output.is_open);
    }
}

/* ---- Comparing with the live profile ---- */

static void cut_lists(char *json, const char *key) {
    for (char *at = json; (at = strstr(at, key)); at++) {
        char *items = at + strlen(key);
        const char *end = *items == ']' ? items : strstr(items, "\n      ]") + 7;
        memmove(items, end, strlen(end) + 1);
    }
}

static void cut_line(char *json, const char *key) {
    char *at = strstr(json, key);
    const char *end = strchr(at, '\n');
    memmove(at, end, strlen(end) + 1);
}

/* The report, less what a bounded trace says that it has lost. */
static char *lasting_figures(const ta_profile *of) {
    char *json = ta_profile_json(of);
    CHECK(json);
    cut_lists(json, "\"steps\": [");
    cut_lists(json, "\"advice\": [");
    cut_line(json, "\"dropped\":");
    return json;
}

static void assert_same(char *live, char *read) {
    size_t same = 0;
    while (live[same] && live[same] == read[same]) {
        same++;
    }
    if (live[same] != read[same]) {
        size_t from = excess_over(same, 200);
        cr_assert_fail("live: %.400s\nread: %.400s", live + from, read + from);
    }
    free(live);
    free(read);
}

/* Each point and step of the coarser past must be one of the live profile's, or sum up several. */
static void check_past(const struct device_report *live, const struct device_report *read) {
    size_t highest = 0;
    for (size_t i = 0, k = 0; i < read->point_count; i++) {
        const struct point *point = &read->points[i];
        while (k < live->point_count && live->points[k].event != point->event) {
            k++;
        }
        CHECK(k < live->point_count && live->points[k].bytes == point->bytes);
        CHECK(live->points[k].time == point->time && live->points[k].step == point->step);
        CHECK(memcmp(live->points[k].holders.held, point->holders.held,
                     sizeof point->holders.held) == 0);
        CHECK(memcmp(&live->points[k].roles, &point->roles, sizeof point->roles) == 0);
        highest = max_size(highest, point->bytes);
    }
    CHECK(highest == live->peak);
    const struct point *now = &read->readings[read->reading_count - 1].point;
    CHECK(memcmp(&live->readings[live->reading_count - 1].point.roles, &now->roles,
                 sizeof now->roles) == 0);
    size_t covered = 0;
    for (size_t i = 0; i < read->step_count; i++) {
        const struct step *step = &read->steps[i].step;
        size_t peak = 0;
        for (size_t end = covered + step->count; covered < end; covered++) {
            peak = max_size(peak, live->steps[covered].step.peak);
        }
        CHECK(step->peak == peak && step->live == live->steps[covered - 1].step.live);
    }
    CHECK(covered == live->step_count);
}

static void assert_has_the_live_figures(const ta_profile *read) {
    assert_same(lasting_figures(profile), lasting_figures(read));
    struct report other;
    CHECK(report_take(&other, &read->analysis));
    for (size_t i = 0; i < other.device_count; i++) {
        const struct device_report *live = device(i);
        check_past(live, &other.devices[i]);
        /* The table has figures of ops that the JSON does not. */
        for (size_t k = 0; k < live->op_count; k++) {
            size_t from = offsetof(struct op_figures, calls);
            CHECK(memcmp((char *)&live->ops[k] + from, (char *)&other.devices[i].ops[k] + from,
                         sizeof *live->ops - from) == 0);
        }
    }
    report_destroy(&other);
}

static void assert_ended_trace_has_the_live_figures(void) {
    ta_profile_end(profile);
    cr_assert_eq(ta_profile_trace_status(profile), TA_OK, "%s", ta_error_message());
    ta_profile *read = ta_trace_read(path);
    cr_assert(read && ta_profile_trace_status(read) == TA_OK, "%s", ta_error_message());
    cr_assert(read->analysis.dropped.is_any);
    assert_has_the_live_figures(read);
    ta_profile_free(read);
}

static void follow_afresh(void) {
    ta_trace_follower_free(follower);
    follower = ta_trace_follow(path);
    CHECK(follower);
}

static const ta_profile *catch_up(void) {
    uint64_t done = 1;
    CHECK(ta_trace_catch_up(follower, &done) == TA_OK && done == 0);
    const ta_profile *followed = ta_trace_follower_profile(follower);
    if (ta_profile_trace_status(followed) != TA_OK) {
        cr_assert_fail("%s", ta_error_message());
    }
    return followed;
}

/* ---- A program that does everything ---- */

static void name_retainer(void *search, const ta_leak *leak) {
    *(ta_search *)search = (ta_search){sizeof(ta_search),
                                       leak->id,
                                       leak->bytes,
                                       leak->bytes,
                                       false,
                                       1,
                                       {{"history", TA_RETAINED_DIRECTLY, leak->bytes, 0}}};
}

static void search_for_retainers(void) {
    ta_search search = {0};
    CHECK(ta_visit_leaks(name_retainer, &search) == TA_OK);
    CHECK(search.bytes == 0 || ta_note_search(&search) == TA_OK);
}

struct program {
    uint64_t seed;
    bool has_steps;
    ta_observer *gpu;
    ta_scope *scopes[4];
    void *buffers[40];
    char on_gpu[8];
};

static void act_on_gpu(struct program *program, uint64_t draw) {
    const char *address = &program->on_gpu[draw % COUNT(program->on_gpu)];
    if (!ta_observe_free(program->gpu, address)) {
        CHECK(ta_observe_alloc(program->gpu, address, 1 + draw % 9999) == TA_OK);
    }
}

static void act_at_random(struct program *program) {
    static const char *const texts[] = {"a", "b.0\"\n\xff", ""};
    uint64_t *seed = &program->seed;
    uint64_t draw = next_random(seed);
    ta_scope **scope = &program->scopes[next_random(seed) % COUNT(program->scopes)];
    void **buffer = &program->buffers[next_random(seed) % COUNT(program->buffers)];
    const char *text = texts[next_random(seed) % COUNT(texts)];
    if (draw % 8 < 2) {
        ta_scope_end(*scope);
        *scope = *scope ? NULL : ta_scope_begin(text, draw % 8);
    } else if (draw % 8 == 2) {
        ta_scope_label(*scope, TA_LABEL_LINE, text);
    } else if (draw % 512 == 3) {
        take_in("leak", "a.py:1", 4 * KIB);
        CHECK(!program->has_steps || ta_profile_step(profile) == TA_OK);
    } else if (draw % 4096 == 4) {
        search_for_retainers();
        take((size_t)1 << 50);
    } else if (draw % 16 == 5 && *buffer) {
        DESCRIBE(*buffer, .role = draw & 16 ? "input" : "activation", .name = "x", .dtype = "int8",
                 .shape = (const int64_t[]){2, (int64_t)(draw >> 61)}, .rank = 2,
                 .flags = draw & 32 ? TA_DESCRIBE_FROM_NOW_ON : 0);
    } else if (draw % 16 == 6) {
        act_on_gpu(program, draw >> 8);
    } else {
        give(*buffer);
        *buffer = *buffer ? NULL : take(random_size(seed, 256 * KIB));
    }
}

static struct program begin_program(bool has_steps, uint64_t limit) {
    take(1000);
    begin(limit);
    ta_observer_options options = {.struct_size = sizeof options, .kind = TA_MEMORY_DEVICE};
    struct program program = {.seed = 7, .has_steps = has_steps, .gpu = ta_observer_new(&options)};
    CHECK(program.gpu && ta_observe_reserved(program.gpu, MIB) == TA_OK);
    ta_describe_the_rest();
    CHECK(ta_profile_note_unseen("a library") == TA_OK);
    return program;
}

static void end_program(struct program *program) {
    for (size_t i = 0; i < COUNT(program->scopes); i++) {
        ta_scope_end(program->scopes[i]);
    }
    ta_observer_free(program->gpu);
}

static void check_at_many_moments(bool has_steps) {
    const size_t limit = 256 * KIB + 1234;
    struct program program = begin_program(has_steps, limit);
    ta_trace_follower *keeping_up = ta_trace_follow(path);
    for (uint64_t part = 1; part <= (SANITIZED ? 2 : 6); part++) {
        /* One look comes straight after a rotation, and one some way into the part. */
        for (size_t more = 0; more <= 3000; more += 3000) {
            for (size_t i = 0; part_now() < part || i < more; i++) {
                act_at_random(&program);
                CHECK(profile->trace->output.is_open);
            }
            follow_afresh();
            const ta_profile *read = catch_up();
            assert_has_the_live_figures(read);
            cr_assert_eq(read->analysis.dropped.is_any, part > 1);
            /* No event takes 16 bytes, so these have had a quarter of the limit at least. */
            cr_assert_geq(read->analysis.events - read->analysis.dropped.events, limit / 4 / 16);
            assert_at_most(file_size(), limit);

            CHECK(ta_trace_catch_up(keeping_up, NULL) == TA_OK);
            const ta_profile *followed = ta_trace_follower_profile(keeping_up);
            assert_same(ta_profile_json(profile), ta_profile_json(followed));
            assert_same(ta_profile_timeline(profile), ta_profile_timeline(followed));
        }
    }
    cr_assert(device(0)->failed.failure.count > 0 && profile->analysis.searches.count > 0);
    end_program(&program);
    assert_ended_trace_has_the_live_figures();
    ta_trace_follower_free(keeping_up);
}

Test(bounded, has_the_live_figures_at_any_moment) { check_at_many_moments(true); }

Test(bounded, has_them_without_steps_and_on_a_file_system_that_is_not_mapped) {
    refuse_system_call(SYS_fstatfs);
    check_at_many_moments(false);
    cr_assert_eq(profile->trace->output.mode, OUTPUT_RECORDS);
}

Test(bounded, knows_an_early_peak_and_a_leak_too_slow_for_the_kept_events) {
    begin(TA_MIN_TRACE_LIMIT);
    ta_scope *service = user("service");
    give(take_in("load", "a.py:9", 8 * MIB));
    for (uint64_t i = 1; i <= 12; i++) {
        take_in("remember", "a.py:2", 64 * KIB);
        run_until_part(2 * i);
    }
    ta_profile_end(profile);
    ta_scope_end(service);
    ta_profile_free(profile);
    profile = ta_trace_read(path);
    assert_size(held_by(TA_LABEL_LINE, "a.py:9"), 8 * MIB);
    const struct device_report *cpu = device(0);
    cr_assert(cpu->leak_count == 1 && strcmp(cpu->leaks[0].name, "remember") == 0);
    assert_size(cpu->leaks[0].per_unit, 64 * KIB);
    assert_size(cpu->live, 64 * KIB * 12);
    assert_has(ta_profile_json(profile), "\"dropped\": {\"event_count\": ");
    assert_has(ta_profile_table(profile, 0, 200, 0), "the trace has dropped the first");
}

Test(bounded, drops_nothing_from_a_run_that_fits) {
    begin(MIB);
    run_until_part(1);
    run_ops(100);
    check_profile_equals_trace(path);
    cr_assert_lt(file_size(), MIB / 2 + 16 * KIB);
}

static void run_ops_on_thread(size_t index, void *unused) {
    (void)unused;
    ta_scope *scope = user(index % 2 ? "odd" : "even");
    run_ops(3000);
    ta_scope_end(scope);
}

Test(bounded, takes_the_events_of_several_threads) {
    begin(TA_MIN_TRACE_LIMIT);
    run_threads(4, run_ops_on_thread, NULL);
    assert_ended_trace_has_the_live_figures();
}

/* ---- Refusals, and what goes wrong ---- */

Test(bounded, refuses_a_limit_that_cannot_be_kept) {
    CHECK(write(file, "old", 3) == 3);
    cr_assert_null(try_to_begin(path, TA_MIN_TRACE_LIMIT - 1));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "64 KiB or more");
    assert_size(file_size(), 3);
    cr_assert_null(try_to_begin(NULL, MIB));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "no trace");
    CHECK(unlink(path) == 0 && mkfifo(path, 0600) == 0);
    cr_assert_null(try_to_begin(path, MIB));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "pipe");
}

Test(bounded, takes_the_largest_limit) {
    begin(UINT64_MAX);
    run_ops(1000);
    check_profile_equals_trace(path);
}

/* Reads a trace that lacks something, and returns its events. */
static uint64_t events_saved(const char *why) {
    ta_profile *read = ta_trace_read(path);
    CHECK(read);
    if (ta_profile_trace_status(read) != TA_ERROR_BAD_FILE || !strstr(ta_error_message(), why)) {
        cr_assert_fail("'%s' lacks '%s'", ta_error_message(), why);
    }
    uint64_t events = read->analysis.events;
    ta_profile_free(read);
    return events;
}

Test(bounded, stops_with_all_its_events_when_the_state_has_no_room) {
    begin(TA_MIN_TRACE_LIMIT);
    run_until_part(3);
    while (profile->trace->output.is_open) {
        take(8);
    }
    cr_assert_eq(ta_profile_trace_status(profile), TA_ERROR_IO);
    assert_error(TA_ERROR_IO, "over a quarter of its limit");
    assert_size(events_saved("outgrew a quarter of its limit"), profile->analysis.events);
    assert_at_most(file_size(), TA_MIN_TRACE_LIMIT);
    run_ops(10);
    cr_assert_gt(device(0)->live, 8000);
}

Test(bounded, stops_where_the_file_may_grow_no_further) {
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){48 * KIB, RLIM_INFINITY}) == 0);
    begin(TA_MIN_TRACE_LIMIT);
    run_ops(5000);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) == 0);
    cr_assert_eq(part_now(), 1);
    cr_assert_eq(ta_profile_trace_status(profile), TA_ERROR_IO);
    cr_assert_gt(events_saved("could not go on"), 4000);
}

Test(bounded, keeps_its_file_through_a_closed_descriptor_a_fork_and_a_rename) {
    begin(TA_MIN_TRACE_LIMIT);
    run_until_part(2);
    close(profile->trace->output.file.descriptor.number);
    run_until_part(4);
    cr_assert_neq(flock(file, LOCK_SH | LOCK_NB), 0);
    pid_t child = fork();
    if (child == 0) {
        run_ops(5000);
        _exit(0);
    }
    CHECK(waitpid(child, NULL, 0) == child);
    char moved[sizeof path + 1];
    (void)snprintf(moved, sizeof moved, "%s2", path);
    CHECK(rename(path, moved) == 0);
    run_until_part(7);
    cr_assert(access(path, F_OK) != 0 && rename(moved, path) == 0);
    assert_ended_trace_has_the_live_figures();
}

/* ---- Kills, and a writer that is at work ---- */

enum { HELD = 1200 }; /* so many that a good part of the writer's time goes to its state */

/* Sets `*done` to the events that it has finished. */
static pid_t start_writer(_Atomic uint64_t **done) {
    *done = mmap(NULL, sizeof **done, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(*done != MAP_FAILED);
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0) {
        begin(TA_MIN_TRACE_LIMIT);
        for (size_t i = 0; i < HELD; i++) {
            take(2000);
        }
        while (getppid() == parent) {
            run_ops(1);
            **done = part_now() > 2 ? profile->analysis.events : 0;
        }
        _exit(0);
    }
    while (**done == 0) {
        CHECK(waitpid(child, NULL, WNOHANG) == 0);
        usleep(100);
    }
    return child;
}

static void check_is_of_the_writer(const ta_profile *read, uint64_t least_events) {
    const struct device *cpu = analysis_host(&read->analysis);
    cr_assert(cpu && read->analysis.events >= least_events, "%s", read->flaw);
    /* Each op makes one byte. An event that was lost or taken twice would upset this sum. */
    size_t ops = 2 * read->analysis.calls[FIRST_SCOPE_NAME] - (read->analysis.open_scopes != NULL);
    size_t held = (size_t)2000 * HELD;
    size_t buffers = 2 * cpu->rows[FIRST_SCOPE_NAME].total - (cpu->live - held);
    assert_size(read->analysis.events, HELD + ops + buffers);
    assert_size(cpu->peak, held + 1);
}

Test(bounded, has_every_event_after_a_kill) {
    size_t kills = rounds(SANITIZED ? 4 : 24, 400);
    for (unsigned i = 0; i < kills; i++) {
        if (i == kills / 2) {
            refuse_system_call(SYS_fstatfs);
        }
        _Atomic uint64_t *done = NULL;
        pid_t child = start_writer(&done);
        usleep(97 * i);
        CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
        ta_profile *read = ta_trace_read(path);
        cr_assert(read && strstr(read->flaw, "was killed"), "%s", read->flaw);
        check_is_of_the_writer(read, *done);
        ta_profile_free(read);
    }
}

/* A kill leaves a part that is cleared up to some byte, or written up to some record. */
Test(bounded, gives_the_older_part_at_each_stage_of_a_rotation) {
    begin(TA_MIN_TRACE_LIMIT);
    for (size_t i = 0; i < HELD; i++) {
        take(2000);
    }
    run_until_part(4);
    output_abandon(&profile->trace->output);
    size_t part_bytes = profile->trace->output.part_bytes;
    size_t written = profile->trace->output.block_offset + profile->trace->output.used -
                     part_start(part_bytes, 4);
    cr_assert_gt(written, BLOCK_BYTES);
    static unsigned char zeros[BLOCK_BYTES];
    for (size_t block = written / BLOCK_BYTES + 1; block-- > 0;) {
        off_t offset = (off_t)(part_start(part_bytes, 0) + block * BLOCK_BYTES);
        for (size_t cleared = SEAL_BYTES; cleared <= BLOCK_BYTES;
             cleared *= BLOCK_BYTES / SEAL_BYTES) {
            CHECK(pwrite(file, zeros, cleared, offset) == (ssize_t)cleared);
            ta_profile *read = ta_trace_read(path);
            cr_assert(strstr(read->flaw, "was killed"), "%s", read->flaw);
            check_is_of_the_writer(read, profile->analysis.events - 4);
            ta_profile_free(read);
        }
    }
}

Test(bounded, is_read_and_followed_while_it_is_overwritten) {
    _Atomic uint64_t *done = NULL;
    pid_t child = start_writer(&done);
    follow_afresh();
    size_t successes = 0;
    for (unsigned i = 0; successes < rounds(SANITIZED ? 10 : 100, 2000); i++) {
        uint64_t before = *done;
        ta_profile *read = i % 2 ? ta_trace_read(path) : NULL;
        CHECK(i % 2 ? read != NULL : ta_trace_catch_up(follower, NULL) == TA_OK);
        const ta_profile *got = read ? read : ta_trace_follower_profile(follower);
        /* A reader that gets too little of the processor may lose the race, and says so. */
        if (!strstr(got->flaw, "faster than it can be read")) {
            cr_assert(read ? strstr(got->flaw, "has no end") != NULL : !got->flaw[0], "%s",
                      got->flaw);
            check_is_of_the_writer(got, before);
            successes++;
        }
        ta_profile_free(read);
        usleep(i % 7 * 300);
    }
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

Test(bounded, is_taken_up_again_by_a_follower_that_fell_behind) {
    struct program program = begin_program(true, 256 * KIB);
    follow_afresh();
    const ta_profile *followed = catch_up();
    for (uint64_t part = 2; part <= 4; part += 2) {
        while (part_now() < part) {
            act_at_random(&program);
        }
        cr_assert(catch_up() == followed && followed->analysis.dropped.is_any);
        assert_has_the_live_figures(followed);
        const struct device *cpu = analysis_host(&followed->analysis);
        assert_size(cpu->recent_peak, cpu->peak);
    }
    end_program(&program);
}

Test(bounded, is_not_mistaken_for_a_later_run_in_its_file) {
    begin(TA_MIN_TRACE_LIMIT);
    run_ops(10);
    follow_afresh();
    const ta_profile *followed = catch_up();
    ta_profile_free(profile);
    begin(TA_MIN_TRACE_LIMIT);
    run_until_part(3);
    CHECK(ta_trace_catch_up(follower, NULL) == TA_OK);
    cr_assert(strstr(followed->flaw, "was overwritten") && followed->analysis.events == 40);
}

/* ---- Damage ---- */

Test(bounded, warns_of_damage_to_what_it_needs) {
    begin(TA_MIN_TRACE_LIMIT);
    run_until_part(3);
    run_ops(300);
    ta_profile_end(profile);
    size_t warnings = 0;
    for (off_t at = FILE_HEADER_BYTES; at < (off_t)file_size(); at += at % 4096 < 16 ? 5
                                                                      : SANITIZED    ? 1021
                                                                                     : 509) {
        unsigned char byte = 0;
        CHECK(pread(file, &byte, 1, at) == 1 && pwrite(file, &(char){(char)~byte}, 1, at) == 1);
        ta_profile *read = ta_trace_read(path);
        CHECK(read && read->analysis.events <= profile->analysis.events);
        if (read->flaw[0]) {
            warnings++;
        } else {
            assert_same(lasting_figures(profile), lasting_figures(read));
        }
        ta_profile_free(read);
        CHECK(pwrite(file, &byte, 1, at) == 1);
    }
    cr_assert_gt(warnings, 40);
    CHECK(ftruncate(file, 20000) == 0);
    cr_assert_gt(events_saved("cut short"), profile->analysis.events / 2);
}

Test(bounded, is_refused_through_a_pipe) {
    begin(TA_MIN_TRACE_LIMIT);
    ta_profile_end(profile);
    int ends[2];
    char bytes[BLOCK_BYTES];
    CHECK(pipe(ends) == 0 && pread(file, bytes, sizeof bytes, 0) == sizeof bytes);
    CHECK(write(ends[1], bytes, sizeof bytes) == sizeof bytes && close(ends[1]) == 0);
    (void)snprintf(bytes, sizeof bytes, "/dev/fd/%d", ends[0]);
    cr_assert_null(ta_trace_read(bytes));
    assert_error(TA_ERROR_IO, "Copy it to a file");
}

/* ---- Exports and predictions ---- */

static char *exported(ta_error (*write)(const char *path, FILE *out)) {
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    CHECK(out && write(path, out) == TA_OK && fclose(out) == 0);
    return text;
}

static ta_error write_host_buffers(const char *name, FILE *out) {
    return ta_trace_write_buffer_list(name, NULL, out);
}

Test(bounded, exports_the_kept_events_after_the_buffers_that_were_alive) {
    begin(TA_MIN_TRACE_LIMIT);
    ta_scope *service = user("service");
    take_in("load", "a.py:9", 7777777);
    run_until_part(3);
    ta_scope_end(service);
    ta_profile_end(profile);
    assert_has(exported(write_host_buffers), ",7777777\n");
    assert_has(exported(ta_trace_write_perfetto), "earlier events were dropped");
    assert_has(exported(ta_trace_write_perfetto), "\"name\":\"service\"");
    cr_assert_null(ta_fit_json((const char *[]){path, path}, (const size_t[]){1, 2}, 2, 8, 0));
    assert_error(TA_ERROR_UNSUPPORTED, "without a limit");
}

static ssize_t overwrite_meanwhile(void *unused, const char *bytes, size_t size) {
    (void)unused, (void)bytes;
    run_until_part(6);
    return (ssize_t)size;
}

Test(bounded, fails_an_export_whose_events_are_overwritten) {
    begin(TA_MIN_TRACE_LIMIT);
    run_until_part(3);
    FILE *out = fopencookie(NULL, "w", (cookie_io_functions_t){.write = overwrite_meanwhile});
    cr_assert_eq(ta_trace_write_perfetto(path, out), TA_ERROR_IO);
    assert_error(TA_ERROR_IO, "use a copy");
    (void)fclose(out);
}
