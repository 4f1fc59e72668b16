/* Following a trace: that each event is taken once and whole, whatever its writer is doing. */
#include "tests/tracking/trace_fixture.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(follow, .init = set_up, .fini = tear_down);

static void begin_tracing(const char *name) {
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = name;
    profile = ta_profile_begin(&options);
    CHECK(profile);
}

static void begin_following(void) {
    ta_trace_follower_free(follower);
    follower = ta_trace_follow(path);
    CHECK(follower);
}

static const ta_profile *followed(void) { return ta_trace_follower_profile(follower); }

static uint64_t catch_up(void) {
    uint64_t done = UINT64_MAX;
    CHECK(ta_trace_catch_up(follower, &done) == TA_OK && done % BLOCK_BYTES == 0);
    return done;
}

static void catch_up_and_punch(void) {
    uint64_t done = catch_up();
    CHECK(ta_profile_trace_status(followed()) == TA_OK);
    CHECK(done == 0 ||
          fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)done) == 0);
}

static struct stat file_status(void) {
    struct stat status;
    CHECK(fstat(file, &status) == 0);
    return status;
}

/* Four events each. */
static void run_ops(size_t count) {
    for (size_t i = 0; i < count; i++) {
        give(take_in("f", "a.py:1", 1 + i % 1000));
    }
}

/* One call of the profiler, among scopes and buffers that stay from one call to the next. */
static void act_at_random(uint64_t *seed) {
    static ta_scope *scopes[5];
    static void *buffers[40];
    uint64_t draw = next_random(seed);
    ta_scope **scope = &scopes[next_random(seed) % COUNT(scopes)];
    void **buffer = &buffers[next_random(seed) % COUNT(buffers)];
    char text[MAX_NAME_BYTES] = {0};
    memset(text, 'a', 1 + next_random(seed) % 12 * 80);
    if (draw % 8 < 2) {
        ta_scope_end(*scope);
        *scope = *scope ? NULL : ta_scope_begin(text, draw % 8);
    } else if (draw % 8 == 2) {
        ta_scope_label(*scope, TA_LABEL_LINE, text);
    } else if (draw % 1024 == 3) {
        take_in("leak", "a.py:1", 8);
        ta_profile_step(profile);
    } else {
        give(*buffer);
        *buffer = *buffer ? NULL : take(random_size(seed, 256 * KIB));
    }
}

static void assert_same(char *expected, char *actual) {
    if (strcmp(expected, actual) != 0) {
        cr_assert_str_eq(expected, actual);
    }
    free(expected);
    free(actual);
}

static void assert_follows_the_live_profile(void) {
    assert_same(ta_profile_json(profile), ta_profile_json(followed()));
    assert_same(ta_profile_timeline(profile), ta_profile_timeline(followed()));
}

static void assert_flaw(const char *words) {
    cr_assert_eq(ta_profile_trace_status(followed()), TA_ERROR_BAD_FILE);
    assert_error(TA_ERROR_BAD_FILE, words);
}

/* ---- A writer that takes turns with the follower ---- */

static void follow_in_step(enum output_mode mode) {
    begin_tracing(path);
    cr_assert_eq(profile->trace->output.mode, mode);
    run_ops(1);
    begin_following();
    assert_size(followed()->analysis.events, 0);
    uint64_t seed = 1;
    for (int turn = 0; turn < 1500; turn++) {
        for (size_t calls = random_size(&seed, 512); calls > 0; calls--) {
            act_at_random(&seed);
        }
        catch_up_and_punch();
        CHECK(followed()->analysis.events == profile->analysis.events);
        CHECK(catch_up() == profile->trace->output.block_offset);
        if (turn % 100 == 0) {
            assert_follows_the_live_profile();
        }
    }
    ta_profile_end(profile);
    catch_up_and_punch();
    assert_follows_the_live_profile();
    CHECK(unlink(path) == 0);
    cr_assert_gt(catch_up(), 256 * KIB); /* which is more than one window */
}

Test(follow, has_the_live_figures_after_each_turn) { follow_in_step(OUTPUT_MAPPED); }

Test(follow, has_them_on_a_file_system_that_is_not_mapped) {
    refuse_system_call(SYS_fstatfs);
    follow_in_step(OUTPUT_RECORDS);
}

static char whole_trace[16 * BLOCK_BYTES];
static size_t whole_size;

static void write_whole_trace(void) {
    begin_tracing(path);
    run_ops(500);
    ta_profile_end(profile);
    whole_size = (size_t)read(file, whole_trace, sizeof whole_trace);
    CHECK(whole_size > (size_t)2 * BLOCK_BYTES && whole_size < sizeof whole_trace);
}

/* A pipe's reader may have copied any part of what the writer gave it. */
Test(follow, a_file_may_grow_by_any_number_of_bytes) {
    write_whole_trace();
    CHECK(ftruncate(file, FILE_HEADER_BYTES) == 0);
    begin_following();
    for (size_t i = FILE_HEADER_BYTES; i < whole_size; i++) {
        catch_up_and_punch();
        CHECK(pwrite(file, whole_trace + i, 1, (off_t)i) == 1);
    }
    catch_up();
    assert_follows_the_live_profile();
}

/* ---- A writer in another process ---- */

/* What the test and its child share. */
struct meeting {
    atomic_bool may_stop;
    char json[];
};

enum { MEETING_BYTES = 16 * MIB };

static _Noreturn void write_until_told(struct meeting *meeting, enum output_mode mode, bool ends) {
    char name[64];
    FILE *copier = NULL;
    if (mode == OUTPUT_BLOCKS) {
        (void)snprintf(name, sizeof name, "cat >>%s", path);
        copier = popen(name, "w"); // NOLINT(bugprone-command-processor)
        CHECK(copier);
        (void)snprintf(name, sizeof name, "/dev/fd/%d", fileno(copier));
    } else if (mode == OUTPUT_RECORDS) {
        refuse_system_call(SYS_fstatfs);
    }
    /* The pool would start a thread, which ThreadSanitizer forbids in a forked child. */
    struct user_base base = {0};
    allocator = ta_profiled_new(user_base_new(&base));
    begin_tracing(copier ? name : path);
    CHECK(profile->trace->output.mode == mode);
    pid_t test = getppid();
    for (uint64_t seed = 2, i = 0; !meeting->may_stop && (i % 1024 || getppid() == test); i++) {
        act_at_random(&seed);
    }
    if (ends) {
        ta_profile_end(profile);
    }
    char *json = ta_profile_json(profile);
    CHECK(json && strlen(json) < MEETING_BYTES - sizeof *meeting);
    memcpy(meeting->json, json, strlen(json));
    CHECK(!copier || pclose(copier) == 0);
    _exit(0);
}

static bool has_header(void *unused) {
    (void)unused;
    follower = ta_trace_follow(path);
    CHECK(follower || ta_error_code() == TA_ERROR_BAD_FILE);
    return follower;
}

static void follow_child(enum output_mode mode, bool ends) {
    struct meeting *meeting =
        mmap(NULL, MEETING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(meeting != MAP_FAILED);
    pid_t child = fork();
    if (child == 0) {
        write_until_told(meeting, mode, ends);
    }
    cr_assert(eventually(has_header, NULL));
    size_t length = rounds(SANITIZED || mode == OUTPUT_RECORDS ? MIB : 8 * MIB, 64 * MIB);
    int status = -1;
    while (waitpid(child, &status, WNOHANG) == 0) {
        catch_up_and_punch();
        meeting->may_stop = catch_up() >= length;
    }
    cr_assert_eq(status, 0);
    catch_up_and_punch();
    assert_same(strdup(meeting->json), ta_profile_json(followed()));
    assert_at_most((size_t)file_status().st_blocks * 512, length / 2);
    munmap(meeting, MEETING_BYTES);
}

Test(follow, keeps_up_with_a_mapped_writer) { follow_child(OUTPUT_MAPPED, true); }
Test(follow, keeps_up_with_a_writer_of_records) { follow_child(OUTPUT_RECORDS, true); }
Test(follow, keeps_up_with_a_writer_behind_a_pipe) { follow_child(OUTPUT_BLOCKS, true); }
Test(follow, a_process_that_exits_without_an_end_lacks_nothing) {
    follow_child(OUTPUT_MAPPED, false);
}

/* ---- A writer that acts in the middle of a read ---- */

/* The library's calls of pread come here, so a test can decide what happens during each. */
static void (*during_read)(unsigned char *bytes, size_t size);

ssize_t pread(int descriptor, void *bytes, size_t size, off_t offset) { // NOLINT
    ssize_t got = syscall(SYS_pread64, descriptor, bytes, size, offset);
    if (during_read && got >= 0) {
        during_read(bytes, (size_t)got);
    }
    return got;
}

/* The writer adds a record, of which the read shows the type and nothing else. */
static void tear_a_record(unsigned char *bytes, size_t size) {
    const struct output *output = &profile->trace->output;
    size_t at = output->used;
    if (size == BLOCK_BYTES && memcmp(bytes, output->block, size) == 0) {
        take(12345);
        bytes[at] = output->block[at];
    }
}

Test(follow, takes_no_record_of_which_a_read_showed_only_a_part) {
    begin_tracing(path);
    run_ops(1);
    begin_following();
    during_read = tear_a_record;
    catch_up_and_punch();
    during_read = NULL;
    cr_assert_gt(profile->analysis.events, followed()->analysis.events);
    catch_up_and_punch();
    assert_follows_the_live_profile();
}

static size_t ops_per_read;

static void write_ahead(unsigned char *bytes, size_t size) { // NOLINT(readability-non-const-*)
    (void)bytes, (void)size;
    CHECK(profile->analysis.events < 4000000);
    run_ops(ops_per_read);
}

Test(follow, returns_although_the_writer_is_faster) {
    begin_tracing(path);
    begin_following();
    for (ops_per_read = 1; ops_per_read < 1000; ops_per_read *= 5) {
        uint64_t events_before = profile->analysis.events;
        size_t size_before = (size_t)file_status().st_size;
        during_read = write_ahead;
        assert_at_most(catch_up(), size_before);
        during_read = NULL;
        cr_assert_eq(ta_profile_trace_status(followed()), TA_OK);
        cr_assert_geq(followed()->analysis.events, events_before);
    }
    catch_up();
    assert_follows_the_live_profile();
}

static void complete_the_file(unsigned char *bytes, size_t size) { // NOLINT(readability-non-*)
    (void)bytes;
    CHECK(size > 0 || pwrite(file, whole_trace, whole_size, 0) == (ssize_t)whole_size);
}

Test(follow, a_reader_sees_no_damage_in_a_file_that_grows_just_as_it_reaches_the_end) {
    write_whole_trace();
    CHECK(ftruncate(file, BLOCK_BYTES) == 0);
    during_read = complete_the_file;
    ta_profile *read = ta_trace_read(path);
    during_read = NULL;
    cr_assert(read && strstr(read->flaw, "has no end"), "%s", read ? read->flaw : "");
    ta_profile_free(read);
}

/* ---- Flaws and failures ---- */

static void overwrite(size_t offset, unsigned char byte) {
    CHECK(pwrite(file, &byte, 1, (off_t)offset) == 1);
}

Test(follow, damage_is_a_flaw_as_for_a_reader) {
    begin_tracing(path);
    begin_following();
    run_ops(1000);
    overwrite(BLOCK_BYTES + SEAL_BYTES, 0xff);
    for (int again = 0; again < 2; again++) {
        assert_size(catch_up(), BLOCK_BYTES);
        assert_flaw("is damaged after byte 4104");
    }
    ta_profile *read = ta_trace_read(path);
    cr_assert_str_eq(followed()->flaw, read->flaw);
    ta_profile_free(read);
}

Test(follow, damage_in_the_unsealed_block_is_a_flaw) {
    begin_tracing(path);
    begin_following();
    run_ops(10);
    overwrite(profile->trace->output.used, FIRST_SKIPPABLE_RECORD);
    catch_up();
    assert_flaw("is damaged");
    assert_size(followed()->analysis.events, 40);
}

Test(follow, a_writer_that_had_to_stop_is_a_flaw) {
    struct rlimit before;
    CHECK(getrlimit(RLIMIT_FSIZE, &before) == 0);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){16 * KIB, before.rlim_max}) == 0);
    begin_tracing(path);
    begin_following();
    run_ops(2000);
    CHECK(setrlimit(RLIMIT_FSIZE, &before) == 0);
    catch_up();
    assert_flaw("stops where its writer could not go on (File too large)");
}

Test(follow, a_trace_that_takes_the_place_of_ours_is_not_taken_for_it) {
    for (size_t ops = 1; ops < 10000; ops *= 10) {
        begin_tracing(path);
        run_ops(100);
        begin_following();
        catch_up();
        ta_profile_free(profile);
        begin_tracing(path);
        take(1);
        run_ops(ops);
        ta_profile_free(profile);
        profile = NULL;
        catch_up();
        assert_flaw("was overwritten");
        assert_size(followed()->analysis.events, 400);
    }
}

Test(follow, goes_on_once_its_file_can_be_read_again) {
    char elsewhere[sizeof path + 1];
    (void)snprintf(elsewhere, sizeof elsewhere, "%s~", path);
    begin_tracing(path);
    begin_following();
    run_ops(1000);
    uint64_t done = catch_up();
    run_ops(10);
    CHECK(rename(path, elsewhere) == 0);
    uint64_t done_now = 0;
    ta_error error = ta_trace_catch_up(follower, &done_now);
    CHECK(rename(elsewhere, path) == 0);
    cr_assert(error == TA_ERROR_IO && done_now == done);
    assert_flaw("No such file");
    catch_up();
    assert_follows_the_live_profile();
}

Test(follow, keeps_no_descriptor_and_needs_no_working_directory) {
    begin_tracing(path);
    run_ops(10);
    int lowest_free = dup(file);
    close(lowest_free);
    CHECK(chdir("/tmp") == 0);
    follower = ta_trace_follow(path + strlen("/tmp/"));
    CHECK(follower && chdir("/") == 0 && fcntl(lowest_free, F_GETFD) == -1);
    cr_assert_eq(ta_trace_catch_up(follower, NULL), TA_OK);
    cr_assert_eq(fcntl(lowest_free, F_GETFD), -1);
    assert_follows_the_live_profile();
}

Test(follow, refuses_what_it_cannot_follow) {
    cr_assert_null(ta_trace_follow(path));
    assert_error(TA_ERROR_BAD_FILE, "is empty");
    CHECK(unlink(path) == 0);
    cr_assert_null(ta_trace_follow(path));
    assert_error(TA_ERROR_IO, "No such file");
    CHECK(mkfifo(path, 0600) == 0);
    cr_assert_null(ta_trace_follow(path));
    assert_error(TA_ERROR_IO, "is not a regular file");
    cr_assert_null(ta_trace_follow(NULL));
    cr_assert_null(ta_trace_follower_profile(NULL));
    cr_assert_eq(ta_trace_catch_up(NULL, NULL), TA_ERROR_INVALID_ARGUMENT);
}
