/* Samples of the real process: its peaks, imports, mapped pages and children. Each test ends by
 * checking that the trace gives the same report. */
#include "tests/tracking/fixture.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static char path[] = "/tmp/tensalloc-trace-XXXXXX";
static const struct coverage *coverage;

static void begin_with(uint64_t flags) {
    ta_profile_free(profile);
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = path;
    options.flags = flags;
    profile = ta_profile_begin(&options);
    CHECK(profile);
    coverage = &profile->analysis.coverage;
}

static void set_up(void) {
    close(mkstemp(path));
    allocator = ta_profiled_new(ta_host());
    begin_with(0);
}

static void tear_down(void) {
    free_profile();
    unlink(path);
}

TestSuite(samples, .init = set_up, .fini = tear_down);

static void finish(void) {
    ta_profile_end(profile);
    ta_profile *read = ta_trace_read(path);
    char *texts[] = {ta_profile_json(profile), ta_profile_json(read)};
    cr_assert_str_eq(texts[0], texts[1]);
    free(texts[0]);
    free(texts[1]);
    ta_profile_free(read);
    device(0);
}

#define assert_near(actual, expected)                                                              \
    assert_at_most(max_size(actual, expected) - min_size(actual, expected), 6 * MIB)

static void *map_written(size_t size, int sharing) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memset(memory, 1, size);
}

/* ---- Peaks ---- */

Test(samples, the_highest_has_a_short_peak_with_its_pages_written, .disabled = SANITIZED) {
    void *buffer = take(64 * MIB);
    give(take(8));
    memset(buffer, 1, 64 * MIB);
    give(buffer);
    finish();
    assert_size(coverage->highest.tracked, 64 * MIB);
    assert_near(report.growth.rest, 64 * MIB);
    cr_assert_not(report.growth.has_untouched);
}

Test(samples, the_highest_has_a_peak_that_is_left_in_small_frees, .disabled = SANITIZED) {
    static void *buffers[2000];
    for (size_t i = 0; i < COUNT(buffers); i++) {
        buffers[i] = memset(take(8 * KIB), 1, 8 * KIB);
    }
    for (size_t i = 0; i < COUNT(buffers); i++) {
        give(buffers[i]);
    }
    finish();
    assert_at_most(COUNT(buffers) * 8 * KIB - MIB, coverage->highest.tracked);
}

Test(samples, a_growing_heap_takes_few_samples_for_its_peaks) {
    static const char addresses[20001];
    ta_observer *observer = ta_observer_new(NULL);
    size_t peaks_sampled = 0;
    for (size_t i = 1; i < COUNT(addresses); i++) {
        size_t next_peak = profile->sampler.next_peak;
        ta_observe_alloc(observer, &addresses[i], MIB);
        ta_observe_alloc(observer, addresses, 2 * MIB);
        ta_observe_free(observer, addresses);
        peaks_sampled += profile->sampler.next_peak != next_peak;
    }
    assert_at_most(peaks_sampled, 600);
    ta_observer_free(observer);
    finish();
    assert_at_most(20000 * MIB - peak_margin(20000 * MIB), coverage->highest.tracked);
}

/* ---- On request ---- */

Test(samples, a_timer_records_only_changes, .disabled = SANITIZED) {
    map_written(32 * MIB, MAP_PRIVATE);
    for (int i = 0; i < 100; i++) {
        ta_profile_sample(TA_MOMENT_ANY);
    }
    assert_near(coverage_growth(coverage).unexplained, 32 * MIB);
    assert_at_most(coverage->count, 4);
    finish();
}

Test(samples, nested_imports_count_once_and_explain_no_other_growth, .disabled = SANITIZED) {
    ta_profile_sample(TA_MOMENT_LOADING_ENDS);
    map_written(16 * MIB, MAP_PRIVATE);
    ta_profile_sample(TA_MOMENT_LOADING_BEGINS);
    ta_profile_sample(TA_MOMENT_LOADING_BEGINS);
    map_written(24 * MIB, MAP_PRIVATE);
    ta_profile_sample(TA_MOMENT_LOADING_ENDS);
    map_written(24 * MIB, MAP_PRIVATE);
    ta_profile_sample(TA_MOMENT_LOADING_ENDS);
    map_written(16 * MIB, MAP_SHARED);
    finish();
    assert_near(report.growth.imports, 48 * MIB);
    assert_near(report.growth.unexplained, 32 * MIB);
}

Test(samples, notes_count_once_stay_text_and_are_bounded) {
    cr_assert_eq(ta_profile_note_unseen(NULL), TA_ERROR_INVALID_ARGUMENT);
    cr_assert_eq(ta_profile_note_unseen(""), TA_ERROR_INVALID_ARGUMENT);
    char text[2 * MAX_NAME_BYTES] = "%s\n\x1b[2J ";
    memset(text + strlen(text), 'x', MAX_NAME_BYTES);
    for (int i = 0; i < 2 * MAX_NOTES; i++) {
        CHECK(ta_profile_note_unseen(text) == TA_OK && ta_profile_note_unseen(text) == TA_OK);
        (void)snprintf(text, sizeof text, "library %d", i);
    }
    finish();
    assert_size(report.unseen.count, MAX_NOTES + 1);
    assert_size(strlen(report.unseen.names[0]), MAX_NAME_BYTES);
    cr_assert_str_eq(report.unseen.names[MAX_NOTES], "(other)");
    char *table = ta_profile_table(profile, 0, 60, TA_LABEL_NONE);
    cr_assert(strstr(table, "\nNot seen: %s\\x0a\\x1b[2J\nxxx") &&
              strstr(table, "x.\nNot seen: library 0.\n"));
    free(table);
    cr_assert_eq(ta_profile_note_unseen("with no profile"), TA_OK);
}

/* ---- Mapped buffers ---- */

static void map_weights_and_write_half(int file) {
    const size_t size = 64 * MIB;
    CHECK(file >= 0 && ftruncate(file, (off_t)size) == 0);
    volatile char *weights = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    CHECK(weights != MAP_FAILED);
    ta_observer *observer = ta_observer_new(&(ta_observer_options){
        .struct_size = sizeof(ta_observer_options), .source = TA_SOURCE_MAPPED});
    ta_observe_alloc(observer, (const void *)weights, size);
    for (size_t at = 0; at < size; at += 4 * KIB) {
        CHECK(weights[at] == 0);
    }
    ta_profile_sample(TA_MOMENT_ANY);
    for (size_t at = 0; at < size / 2; at += 4 * KIB) {
        weights[at] = 1;
    }
    map_written(16 * MIB, MAP_PRIVATE);
    finish();
    assert_near(coverage->highest.tracked, size / 2);
    assert_near(report.growth.rest, size + 16 * MIB);
    assert_near(report.growth.unexplained, 16 * MIB);
    ta_observer_free(observer);
}

Test(samples, weights_stay_explained_when_they_are_written_to, .disabled = SANITIZED) {
    char name[] = "/tmp/tensalloc-weights-XXXXXX";
    int file = mkstemp(name);
    unlink(name);
    map_weights_and_write_half(file);
}

Test(samples, so_do_weights_in_shared_memory, .disabled = SANITIZED) {
    map_weights_and_write_half(memfd_create("weights", 0));
    assert_near(coverage->highest.mapped_shared, 32 * MIB);
}

/* ---- Children and flags ---- */

static void do_nothing(void *unused) { (void)unused; }

static void assert_children(enum finding finding) {
    finish();
    cr_assert_eq(report.verdict.of[MEMORY_CHILDREN].finding, finding);
    assert_size(report.unseen.count, finding != FOUND_STEADY);
}

/* It runs until `*input` is closed. */
static pid_t spawn_cat(int *input) {
    int ends[2];
    posix_spawn_file_actions_t actions;
    CHECK(pipe2(ends, O_CLOEXEC) == 0 && posix_spawn_file_actions_init(&actions) == 0);
    posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
    pid_t child = 0;
    CHECK(posix_spawnp(&child, "cat", &actions, NULL, (char *[]){"cat", NULL}, environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[0]);
    *input = ends[1];
    return child;
}

Test(samples, a_forked_child_is_unseen) {
    cr_assert(survives_in_child(do_nothing, NULL));
    assert_children(FOUND_NOTHING_SURE);
}

Test(samples, a_spawned_child_is_unseen_and_is_left_for_its_parent_to_reap) {
    int input = -1;
    pid_t child = spawn_cat(&input);
    close(input);
    siginfo_t info;
    cr_assert_eq(waitid(P_PID, (id_t)child, &info, WEXITED | WNOWAIT), 0);
    assert_children(FOUND_NOTHING_SURE);
    cr_assert_eq(waitpid(child, NULL, 0), child);
}

Test(samples, a_brief_helper_is_no_child_to_speak_of) {
    int input = -1;
    pid_t child = spawn_cat(&input);
    close(input);
    cr_assert_eq(waitpid(child, NULL, 0), child);
    ta_profile_sample(TA_MOMENT_LOADING_BEGINS);
    cr_assert(survives_in_child(do_nothing, NULL));
    ta_profile_sample(TA_MOMENT_LOADING_ENDS);
    assert_children(FOUND_STEADY);
}

Test(samples, in_a_job_children_are_for_another_to_judge) {
    begin_with(TA_PROFILE_IN_JOB);
    cr_assert(survives_in_child(do_nothing, NULL));
    assert_children(FOUND_STEADY);
    cr_assert(report.verdict.in_job);
}

Test(samples, older_buffers_can_be_left_out) {
    void *older[] = {alloc_stamped(allocator, 32 * MIB), take(100), take(200)};
    begin_with(TA_PROFILE_ONLY_NEW);
    assert_size(coverage->start.left_out, 32 * MIB + 300);
    give(older[1]);
    older[2] = ta_realloc(allocator, older[2], 5000, 0);
    void *newer = alloc_stamped(allocator, 16 * MIB);
    finish();
    assert_size(coverage->end.left_out, 32 * MIB);
    assert_size(report.devices[0].live, 16 * MIB + 5000);
    assert_at_most(SANITIZED ? 0 : report.growth.unexplained, 6 * MIB);
    give(older[0]);
    give(older[2]);
    give(newer);

    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.flags = 1024;
    cr_assert_null(ta_profile_begin(&options));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "the flags 0x400 are unknown");
}

Test(samples, need_no_free_descriptor) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}) == 0);
    size_t before = coverage->count;
    ta_profile_sample(TA_MOMENT_LOADING_BEGINS);
    ta_profile_sample(TA_MOMENT_LOADING_ENDS);
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    assert_size(coverage->count, before + 2);
}

Test(samples, leave_alone_a_file_that_has_taken_their_number) {
    int number = profile->sampler.status.number;
    int ends[2];
    CHECK(pipe(ends) == 0 && dup2(ends[0], number) == number && write(ends[1], "x", 1) == 1);
    size_t before = coverage->count;
    ta_profile_end(profile);
    assert_size(coverage->count, before + 1);
    CHECK(read(number, &(char){0}, 1) == 1);
}
