/* Traces: that they give the live figures, and what becomes of them and the job under faults. */
#include "tests/tracking/fixture.h"
#include "tracking/trace/replay.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char path[] = "/tmp/tensalloc-trace-XXXXXX";

static void set_up(void) {
    close(mkstemp(path));
    allocator = ta_profiled_new(ta_host());
}

static void tear_down(void) {
    free_profile();
    unlink(path);
}

TestSuite(trace, .init = set_up, .fini = tear_down);

static ta_profile *begin_tracing(const char *file) {
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = file;
    options.rank = 3;
    return ta_profile_begin(&options);
}

static size_t file_size(void) {
    struct stat status;
    CHECK(stat(path, &status) == 0);
    return (size_t)status.st_size;
}

/* Four events each. */
static void run_ops(size_t count) {
    for (size_t i = 0; i < count; i++) {
        give(take_in("f", "a.py:1", 1 + i % 1000));
    }
}

static void run_at_random(size_t index, void *shared_scope) {
    static const char *const texts[] = {"a", "b", "c\"\n\xff", "", "(other)", "(none)"};
    uint64_t seed = index << 32;
    ta_scope *attached = index % 2 ? ta_scope_attach(shared_scope) : NULL;
    ta_scope *scopes[5] = {0};
    void *buffers[40] = {0};
    for (int i = 0; i < 5000; i++) {
        uint64_t draw = next_random(&seed);
        ta_scope **scope = &scopes[next_random(&seed) % COUNT(scopes)];
        void **buffer = &buffers[next_random(&seed) % COUNT(buffers)];
        const char *text = texts[next_random(&seed) % COUNT(texts)];
        if (draw % 8 < 2) {
            ta_scope_end(*scope);
            *scope = *scope ? NULL : ta_scope_begin(text, draw % 8);
        } else if (draw % 8 == 2) {
            ta_scope_label(*scope, 1 + draw / 8 % LABEL_KINDS, text);
        } else if (draw % 512 == 3) {
            take_in("leak", "a.py:1", 8);
            ta_profile_step(profile);
        } else {
            give(*buffer);
            *buffer = *buffer ? NULL : take(random_size(&seed, 256 * KIB));
        }
    }
    for (size_t i = 0; i < COUNT(scopes); i++) {
        ta_scope_end(scopes[i]);
    }
    ta_scope_end(attached);
}

static void assert_same(char *live, char *read) {
    cr_assert_str_eq(live, read);
    free(live);
    free(read);
}

static void assert_trace_matches(const char *file) {
    ta_profile *read = ta_trace_read(file);
    cr_assert(read && ta_profile_trace_status(read) == TA_OK, "%s", ta_error_message());
    cr_assert_eq(ta_profile_trace_status(profile), TA_OK);
    assert_same(ta_profile_json(profile), ta_profile_json(read));
    assert_same(ta_profile_timeline(profile), ta_profile_timeline(read));
    ta_profile_free(read);
}

static void trace_threads(const char *file) {
    struct user_base base = {.kind = TA_MEMORY_DEVICE, .device = 1};
    void *weights = take(1000);
    take(2000);
    profile = begin_tracing(file);
    ta_scope *left_open = op("outer");
    ta_allocator *gpu = user_base_new(&base);
    ta_allocator *profiled = ta_profiled_new(gpu);
    ta_free(profiled, ta_alloc(profiled, 77, 0));
    run_threads(4, run_at_random, left_open);
    give(weights);
    take((size_t)1 << 50);
    ta_profile_end(profile);
    ta_scope_end(left_open);
    ta_release(profiled);
    ta_release(gpu);
    const struct device_report *cpu = device(0);
    CHECK(cpu->leak_count > 0 && cpu->failed.failure.bytes > 0 && report.device_count == 2);
}

Test(trace, gives_the_live_figures_with_threads) {
    trace_threads(path);
    assert_trace_matches(path);
    assert_at_most(file_size(), 16 * report.events);
}

Test(trace, is_the_same_on_a_file_system_that_is_not_mapped) {
    refuse_system_call(SYS_fstatfs);
    trace_threads(path);
    cr_assert_eq(profile->trace->output.mode, OUTPUT_RECORDS);
    assert_trace_matches(path);
}

/* Sets `name` to that of a pipe whose reader copies it to `path`. */
static FILE *pipe_to_path(char name[32]) {
    char command[64];
    (void)snprintf(command, sizeof command, "cat >%s", path);
    FILE *pipe = popen(command, "w"); // NOLINT(bugprone-command-processor)
    CHECK(pipe);
    (void)snprintf(name, 32, "/dev/fd/%d", fileno(pipe));
    return pipe;
}

Test(trace, is_the_same_through_a_pipe) {
    char name[32];
    FILE *pipe = pipe_to_path(name);
    trace_threads(name);
    pclose(pipe);
    assert_trace_matches(path);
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

static void kill_child_after(size_t ops, unsigned microseconds_more) {
    int ready[2];
    CHECK(pipe(ready) == 0);
    pid_t child = fork();
    if (child == 0) {
        begin_tracing(path);
        run_ops(ops);
        CHECK(write(ready[1], "", 1) == 1);
        run_ops(microseconds_more > 0 ? 1000000 : 0);
        pause();
    }
    close(ready[1]);
    CHECK(read(ready[0], (char[1]){0}, 1) == 1);
    usleep(microseconds_more);
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    close(ready[0]);
}

Test(trace, has_every_event_after_a_kill) {
    for (int unmapped = 0; unmapped < 2; unmapped++) {
        for (size_t ops = 0; ops < 40000; ops = 7 * ops + 1) {
            kill_child_after(ops, 0);
            assert_size(events_saved("was killed"), 4 * ops);
        }
        for (unsigned i = 1; i <= 20; i++) {
            kill_child_after(10, 150 * i);
            cr_assert_geq(events_saved("was killed"), 40);
        }
        refuse_system_call(SYS_fstatfs);
    }
}

static void assert_only_the_trace_stopped(size_t ops, const char *why) {
    run_ops(ops);
    cr_assert_eq(ta_profile_trace_status(profile), TA_ERROR_IO);
    assert_error(TA_ERROR_IO, why);
    ta_profile_end(profile);
    assert_size(device(0)->ops[0].calls, ops);
    char *json = ta_profile_json(profile);
    cr_assert(strstr(json, why));
    free(json);
    ta_profile_free(profile);
    profile = NULL;
}

Test(trace, stops_at_the_limit_on_file_size) {
    for (size_t limit = 300 * KIB; limit > 0; limit /= 16) {
        CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, RLIM_INFINITY}) == 0);
        profile = begin_tracing(path);
        assert_only_the_trace_stopped(30000, "File too large");
        if (limit >= BLOCK_BYTES) {
            cr_assert_geq(events_saved("could not go on (File too large)"), limit / 16);
        }
    }
}

static void trace_to_broken_pipe(void) {
    int ends[2];
    char name[32];
    CHECK(pipe(ends) == 0 && signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    (void)snprintf(name, sizeof name, "/dev/fd/%d", ends[1]);
    profile = begin_tracing(name);
    close(ends[0]);
    assert_only_the_trace_stopped(1000, "Broken pipe");
}

Test(trace, stops_on_a_full_device_or_a_broken_pipe) {
    profile = begin_tracing("/dev/full");
    assert_only_the_trace_stopped(1000, "No space left on device");
    trace_to_broken_pipe();
}

Test(trace, a_broken_pipe_leaves_no_signal_for_when_it_is_unblocked) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    CHECK(pthread_sigmask(SIG_BLOCK, &signals, NULL) == 0);
    for (int programs_own = 0; programs_own < 2; programs_own++) {
        CHECK(!programs_own || raise(SIGPIPE) == 0);
        trace_to_broken_pipe();
        CHECK(sigpending(&signals) == 0);
        cr_assert_eq(sigismember(&signals, SIGPIPE), programs_own);
    }
}

Test(trace, keeps_what_it_has_when_writes_begin_to_fail) {
    profile = begin_tracing(path);
    refuse_system_call(SYS_pwrite64);
    assert_only_the_trace_stopped(30000, "was stopped early");
    cr_assert_lt(events_saved("up to there"), 4 * 30000);
}

static void work_and_end(void *unused) {
    (void)unused;
    run_ops(20000);
    ta_profile_free(profile);
    CHECK(!begin_tracing(path) && strstr(ta_error_message(), "another profile is writing to it"));
}

Test(trace, a_forked_child_leaves_it_alone) {
    profile = begin_tracing(path);
    run_ops(10);
    cr_assert(survives_in_child(work_and_end, NULL));
    run_ops(10);
    ta_profile_end(profile);
    assert_trace_matches(path);
}

Test(trace, a_refused_profile_replaces_no_file) {
    cr_assert_null(begin_tracing("/no such folder/x"));
    assert_error(TA_ERROR_IO, "/no such folder/x: No such file");
    cr_assert_null(begin_tracing("/tmp"));
    assert_error(TA_ERROR_IO, "Is a directory");
    CHECK(truncate(path, 5) == 0);
    profile = ta_profile_begin(NULL);
    cr_assert_null(begin_tracing(path));
    assert_size(file_size(), 5);
}

/* ---- A program that closes the trace's descriptor ---- */

/* Puts `replacement` at the number of the trace's descriptor, and returns that number. */
static int take_descriptor(int replacement) {
    int number = profile->trace->output.file.descriptor.number;
    CHECK(replacement >= 0 && dup2(replacement, number) == number && close(replacement) == 0);
    return number;
}

/* The program's own file holds one byte, and the program has locked it. */
static int take_descriptor_for_data(void) {
    int data = memfd_create("data", 0);
    CHECK(write(data, "x", 1) == 1 && flock(data, LOCK_EX) == 0);
    return take_descriptor(data);
}

static bool is_locked(const char *name) {
    int file = open(name, O_RDONLY | O_NONBLOCK);
    CHECK(file >= 0);
    bool locked = flock(file, LOCK_SH | LOCK_NB) != 0;
    /* A trace's two locks come and go together. */
    struct flock range = {.l_type = F_RDLCK};
    CHECK(fcntl(file, F_OFD_GETLK, &range) == 0);
    CHECK(strcmp(name, path) != 0 || (range.l_type == F_WRLCK) == locked);
    close(file);
    return locked;
}

static void check_data_is_intact(void *number) {
    int data = *(int *)number;
    char content[2] = "";
    CHECK(pread(data, content, sizeof content, 0) == 1 && content[0] == 'x');
    char name[32];
    (void)snprintf(name, sizeof name, "/dev/fd/%d", data);
    CHECK(is_locked(name));
}

/* Enough to need a new window of the mapping. */
enum { MANY_OPS = 20000 };

static void assert_trace_goes_on(const char *name, size_t ops) {
    CHECK(chdir("/tmp") == 0);
    profile = begin_tracing(name);
    CHECK(chdir("/") == 0);
    run_ops(10);
    int data = take_descriptor_for_data();
    cr_assert(survives_in_child(check_data_is_intact, &data));
    run_ops(ops);
    ta_profile_end(profile);
    check_data_is_intact(&data);
    cr_assert(!is_locked(path));
}

Test(trace, goes_on_when_its_descriptor_names_another_file) {
    for (int unmapped = 0; unmapped < 2; unmapped++) {
        for (size_t ops = 0; ops <= MANY_OPS; ops += MANY_OPS) {
            assert_trace_goes_on(basename(path), ops);
            assert_trace_matches(path);
            ta_profile_free(profile);
            profile = NULL;
        }
        refuse_system_call(SYS_fstatfs);
    }
}

Test(trace, knows_its_descriptor_where_statx_is_forbidden) {
    refuse_system_call(SYS_statx);
    assert_trace_goes_on(path, MANY_OPS);
    assert_trace_matches(path);
}

Test(trace, goes_on_through_a_pipe_that_is_still_open) {
    char name[32];
    FILE *pipe = pipe_to_path(name);
    assert_trace_goes_on(name, MANY_OPS);
    pclose(pipe);
    assert_trace_matches(path);
}

Test(trace, leaves_the_programs_own_descriptor_of_the_trace_alone) {
    profile = begin_tracing(path);
    int reader = take_descriptor(open(path, O_RDONLY));
    run_ops(MANY_OPS);
    ta_profile_end(profile);
    cr_assert_eq(lseek(reader, 0, SEEK_CUR), 0);
    assert_trace_matches(path);
}

Test(trace, stays_locked_when_its_descriptor_is_closed) {
    for (int unmapped = 0; unmapped < 2; unmapped++) {
        profile = begin_tracing(path);
        take_descriptor_for_data();
        run_ops(1000);
        cr_assert(is_locked(path));
        ta_profile_free(profile);
        profile = NULL;
        refuse_system_call(SYS_fstatfs);
    }
}

Test(trace, stops_when_its_path_names_another_file_too) {
    for (int unmapped = 0; unmapped < 2; unmapped++) {
        profile = begin_tracing(path);
        int data = take_descriptor_for_data();
        CHECK(unlink(path) == 0 && close(creat(path, 0600)) == 0);
        assert_only_the_trace_stopped(MANY_OPS, "the program closed its descriptor");
        check_data_is_intact(&data);
        assert_size(file_size(), 0);
        refuse_system_call(SYS_fstatfs);
    }
}

Test(trace, stops_rather_than_wait_for_a_pipes_next_reader) {
    CHECK(unlink(path) == 0 && mkfifo(path, 0600) == 0);
    int reader = open(path, O_RDONLY | O_NONBLOCK);
    profile = begin_tracing(path);
    cr_assert(is_locked(path));
    int data = take_descriptor_for_data();
    close(reader);
    assert_only_the_trace_stopped(1000, "the program closed its descriptor");
    check_data_is_intact(&data);
}

Test(trace, does_not_take_the_place_of_a_closed_standard_stream) {
    for (rlim_t most = 1024; most >= 64; most /= 16) {
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, most}) == 0);
        close(STDIN_FILENO);
        profile = begin_tracing(path);
        cr_assert_gt(profile->trace->output.file.descriptor.number, STDERR_FILENO);
        ta_profile_free(profile);
        profile = NULL;
    }
}

/* ---- Reading bad files ---- */

static void write_trace(size_t ops) {
    profile = begin_tracing(path);
    run_ops(ops);
    ta_profile_end(profile);
}

static void flip(size_t offset, unsigned char bits) {
    int file = open(path, O_RDWR);
    unsigned char byte = 0;
    CHECK(pread(file, &byte, 1, (off_t)offset) == 1);
    byte ^= bits;
    CHECK(pwrite(file, &byte, 1, (off_t)offset) == 1 && close(file) == 0);
}

Test(trace, cut_anywhere_it_gives_what_came_before) {
    write_trace(250);
    uint64_t previous = 1000;
    for (size_t size = file_size() - 1; size >= FILE_HEADER_BYTES;
         size -= size % 64 < 40 ? 1 : 23) {
        CHECK(truncate(path, (off_t)size) == 0);
        uint64_t events = events_saved("cut short");
        CHECK(events <= previous && events + 12 > previous);
        previous = events;
    }
    assert_size(previous, 0);
}

Test(trace, damage_costs_its_block_and_what_follows) {
    write_trace(1000);
    for (size_t offset = BLOCK_BYTES; offset < 2 * BLOCK_BYTES - 32; offset += 1 + offset % 97) {
        flip(offset, 1 << offset % 8);
        uint64_t events = events_saved("is damaged after byte 4104");
        CHECK(events > BLOCK_BYTES / 16 && events < BLOCK_BYTES / 2);
        flip(offset, 1 << offset % 8);
    }
    int file = open(path, O_RDWR);
    CHECK(pwrite(file, (char[BLOCK_BYTES]){0}, BLOCK_BYTES, BLOCK_BYTES) > 0 && close(file) == 0);
    cr_assert_gt(events_saved("is damaged"), 0);
}

static bool write_more(void *ops, const ta_profile *read, const struct event *event) {
    (void)read, (void)event;
    run_ops(*(size_t *)ops);
    *(size_t *)ops = 0;
    return true;
}

Test(trace, one_that_grows_while_it_is_read_is_not_damaged) {
    profile = begin_tracing(path);
    run_ops(10);
    ta_profile *read = trace_replay(path, write_more, &(size_t){1000});
    cr_assert_eq(ta_profile_trace_status(read), TA_ERROR_BAD_FILE);
    assert_error(TA_ERROR_BAD_FILE, "still running");
    assert_size(read->analysis.events, 40);
    ta_profile_free(read);
}

Test(trace, foreign_and_newer_files_are_refused) {
    cr_assert_null(ta_trace_read(path));
    assert_error(TA_ERROR_BAD_FILE, "is empty");
    cr_assert_null(ta_trace_read("/proc/self/status"));
    assert_error(TA_ERROR_BAD_FILE, "is not a tensalloc trace");
    cr_assert_null(ta_trace_read("/tmp"));
    assert_error(TA_ERROR_IO, "Is a directory");
    write_trace(1);
    flip(MAGIC_BYTES, 1);
    cr_assert_null(ta_trace_read(path));
    assert_error(TA_ERROR_BAD_FILE, "version 3, which is newer");
}

Test(trace, a_record_that_makes_no_sense_is_damage) {
    const struct record senseless[] = {
        {RECORD_FREE, .fields = {1}},
        {RECORD_CLOSE, .fields = {1}},
        {RECORD_CLOSE, .fields = {0}},
        {RECORD_OPEN_OP, .fields = {0, 99}},
        {RECORD_OPEN_OP, .fields = {7, 0}},
        {RECORD_LABEL, .fields = {0, TA_LABEL_LINE, 0}},
        {RECORD_ALLOCATE, .fields = {1, 8}},
        {RECORD_ALLOCATE, .fields = {0, 0}},
        {RECORD_ALLOCATE, .fields = {0, PTRDIFF_MAX}},
        {RECORD_DEVICE, .fields = {TA_MEMORY_HOST}},
        {RECORD_DEVICE, .fields = {3}},
        {RECORD_NAME, .fields = {7}, .text = "(no op)"},
        {RECORD_NAME, .fields = {1}, .text = ""},
        {RECORD_DEVICE, .fields = {TA_MEMORY_DEVICE, 0, (uint64_t)1 << 32}},
        {RECORD_ROLE, .fields = {6}, .text = "(none)"},
        {RECORD_SHAPE, .fields = {1}, .text = "\x80"},
        {RECORD_SHAPE, .fields = {TA_MAX_RANK + 1}, .text = (char[TA_MAX_RANK + 1]){0}},
        {RECORD_SHAPE, .fields = {10}, .text = "\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01"},
        {RECORD_DESCRIBE, .fields = {1}},
        {RECORD_DESCRIBE, .fields = {0, FIRST_ROLE}},
        {RECORD_DESCRIBE, .fields = {0, 0, FIRST_DESCRIPTION_TEXT}},
        {RECORD_DESCRIBE, .fields = {0, 0, 0, FIRST_DESCRIPTION_TEXT}},
        {RECORD_DESCRIBE, .fields = {0, 0, 0, 0, FIRST_SHAPE}},
        {RECORD_RESERVED, .fields = {1, 8}},
    };
    for (size_t i = 0; i < COUNT(senseless); i++) {
        struct output output;
        CHECK(output_open(&output, path, 0) == TA_OK);
        output_append(&output, &(struct record){.type = RECORD_DEVICE});
        output_append(&output, &(struct record){RECORD_ALLOCATE, .fields = {0, 8}});
        output_append(&output, &senseless[i]);
        output_append(&output, &(struct record){.type = RECORD_END});
        output_close(&output);
        assert_size(events_saved("is damaged"), 1);
    }
}

/* ---- What a later release may write ---- */

/* A whole trace of the host, with these bytes between two allocations of 8 bytes. */
static void write_around(const unsigned char *bytes, size_t size) {
    static const unsigned char before[] = {RECORD_DEVICE, 0, 0, RECORD_ALLOCATE, 1, 0, 8, 0};
    static const unsigned char after[] = {RECORD_ALLOCATE, 1, 0, 8, 0, RECORD_END, 1};
    unsigned char block[BLOCK_BYTES] = TRACE_MAGIC "\2";
    unsigned char *records = block + FILE_HEADER_BYTES + SEAL_BYTES;
    unsigned char *end = mempcpy(records, before, sizeof before);
    end = mempcpy(mempcpy(end, bytes, size), after, sizeof after);
    struct checksum checksum;
    checksum_init(&checksum);
    uint64_t seal = checksum_seal(&checksum, records, (size_t)(end - records));
    memcpy(block + FILE_HEADER_BYTES, &seal, sizeof seal);
    int file = open(path, O_WRONLY | O_TRUNC);
    CHECK(write(file, block, (size_t)(end - block)) == end - block && close(file) == 0);
}

#define WRITE_AROUND(...)                                                                          \
    write_around((unsigned char[]){__VA_ARGS__}, sizeof((unsigned char[]){__VA_ARGS__}))

static void read_whole(size_t peak) {
    ta_profile_free(profile);
    profile = ta_trace_read(path);
    cr_assert(profile && ta_profile_trace_status(profile) == TA_OK, "%s", ta_error_message());
    assert_size(device(0)->peak, peak);
}

Test(trace, what_a_later_release_adds_is_skipped) {
    WRITE_AROUND(LONG_FORM | RECORD_TYPES, 3, 0xff, 0, 0xff);
    read_whole(16);
    WRITE_AROUND(LONG_FORM | RECORD_NAME, 3, 1, 'f', 99, RECORD_OPEN_OP, 1, 0, FIRST_SCOPE_NAME,
                 RECORD_LABEL, 1, LABEL_KINDS + 1, LABEL_OTHER);
    read_whole(16);
    cr_assert_str_eq(device(0)->ops[0].name, "f");
    /* A source that this release does not know, and then a field that it does not know. */
    WRITE_AROUND(LONG_FORM | RECORD_ALLOCATE, 6, 1, 0, 100, 0, 77, 5);
    read_whole(116);
    struct holding source = device(0)->sources_at_peak.items[0];
    cr_assert(strcmp(source.name, "(other)") == 0 && source.bytes == 100);
}

Test(trace, a_later_record_that_may_not_be_skipped_ends_it_with_the_reason) {
    WRITE_AROUND(LONG_FORM | (FIRST_SKIPPABLE_RECORD - 1), 1, 0);
    assert_size(events_saved("type 63, which is newer than this release: upgrade"), 1);
}

Test(trace, a_long_record_of_the_wrong_size_is_damage) {
    WRITE_AROUND(LONG_FORM | RECORD_ALLOCATE, 3, 1, 0, 100);
    assert_size(events_saved("is damaged"), 1);
    WRITE_AROUND(LONG_FORM | RECORD_ALLOCATE, 5, 1, 0, 100, 0, 0x80);
    assert_size(events_saved("is damaged"), 1);
    WRITE_AROUND(LONG_FORM | FIRST_SKIPPABLE_RECORD, 100);
    assert_size(events_saved("is damaged"), 1);
    WRITE_AROUND(FIRST_SKIPPABLE_RECORD, 0);
    assert_size(events_saved("is damaged"), 1);
}

/* ---- Exports ---- */

Test(trace, the_buffer_list_has_each_lifetime) {
    void *inherited = take(10);
    profile = begin_tracing(path);
    take(20);
    give(take(30));
    give(inherited);
    ta_profile_end(profile);
    char text[256] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    cr_assert_eq(ta_trace_write_buffer_list(path, NULL, out), TA_OK);
    cr_assert_eq(ta_trace_write_buffer_list(path, "cuda:0", out), TA_ERROR_INVALID_ARGUMENT);
    assert_error(TA_ERROR_INVALID_ARGUMENT, "no device 'cuda:0'; it has cpu");
    (void)fclose(out);
    cr_assert_str_eq(text, "id,lower,upper,size\n2,2,3,30\n0,0,4,10\n1,1,5,20\n");
}

Test(trace, an_export_that_cannot_be_written_fails) {
    write_trace(1000);
    FILE *full = fopen("/dev/full", "w");
    CHECK(full);
    cr_assert_eq(ta_trace_write_perfetto(path, full), TA_ERROR_IO);
    clearerr(full);
    cr_assert_eq(ta_trace_write_snapshot(path, full), TA_ERROR_IO);
    assert_error(TA_ERROR_IO, "No space left");
    clearerr(full);
    cr_assert_eq(ta_trace_write_buffer_list(path, NULL, full), TA_ERROR_IO);
    (void)fclose(full);
}
