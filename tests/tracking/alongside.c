/* Profiles that overlap must each have the figures that they have alone. */
#include "tests/tracking/fixture.h"

#include <pthread.h>
#include <stdio.h>
#include <tensalloc/observed.h>
#include <unistd.h>

enum { PROFILES = 6, ACTIONS = 1500, SLOTS = 40, HANDLES = 6, ALL = PROFILES };

/* At most four overlap, and they end in another order than they began. */
static const struct {
    size_t begin, end;
    uint64_t flags;
} PLAN[PROFILES] = {
    {100, 700, TA_PROFILE_ALONGSIDE | TA_PROFILE_ONLY_NEW},
    {200, 500, 0},
    {300, 1200, TA_PROFILE_ALONGSIDE},
    {400, 900, TA_PROFILE_ALONGSIDE | TA_PROFILE_ONLY_NEW},
    {600, 1400, TA_PROFILE_ONLY_NEW},
    {800, 1000, TA_PROFILE_ALONGSIDE},
};

struct program {
    uint64_t random;
    ta_allocator *allocators[2]; /* one with tags, and one with records */
    ta_observer *observer;
    void *buffers[SLOTS];
    char observed[SLOTS];
    ta_scope *handles[HANDLES];
};

static void act(struct program *program) {
    static const char *const names[] = {"a", "b", "c", "d", "e"};
    size_t slot = next_random(&program->random) % SLOTS;
    /* How a smaller buffer's resize is counted depends on where it lies in the pool. */
    size_t size = 300000 + next_random(&program->random) % 100000;
    const char *name = names[size % COUNT(names)];
    ta_allocator *own = program->allocators[slot % 2];
    void **buffer = &program->buffers[slot];
    ta_scope **handle = &program->handles[slot % HANDLES];
    switch (next_random(&program->random) % 8) {
    case 0:
        ta_scope_end(*handle);
        *handle = ta_scope_begin(name, size % 2 ? TA_SCOPE_OP : TA_SCOPE_USER);
        CHECK(ta_scope_label(*handle, TA_LABEL_LINE, name) == TA_OK);
        break;
    case 1:
        ta_scope_end(*handle);
        *handle = size % 4 ? NULL : ta_scope_attach(program->handles[(slot + 1) % HANDLES]);
        break;
    case 2:
        CHECK((*buffer = ta_realloc(own, *buffer, size, 0)));
        CHECK(DESCRIBE(*buffer, .role = name) == TA_OK);
        break;
    case 3:
        CHECK(ta_observe_alloc(program->observer, &program->observed[slot], size) == TA_OK);
        CHECK(ta_observe_reserved(program->observer, size * SLOTS * SLOTS) == TA_OK);
        break;
    case 4:
        ta_observe_free(program->observer, &program->observed[slot]);
        CHECK(ta_observe_failure(program->observer, size) == TA_OK);
        break;
    default:
        ta_free(own, *buffer);
        *buffer = size % 3 ? ta_alloc(own, size, 0) : NULL;
    }
}

/* The rest of the report has RSS, which differs from run to run. */
static char *figures_of(const ta_profile *ended) {
    char *json = ta_profile_json(ended);
    char *figures = strdup(strstr(json, "\"devices\""));
    free(json);
    return figures;
}

/* Runs the same program each time, with one of the profiles or with all. */
static void run_program(uint64_t seed, size_t chosen, char *figures[PROFILES]) {
    ta_allocator *limited = ta_limit_new(ta_host(), SIZE_MAX, NULL, NULL);
    struct program program = {.random = seed,
                              .allocators = {ta_profiled_new(ta_host()), ta_profiled_new(limited)},
                              .observer = ta_observer_new(&(ta_observer_options){
                                  sizeof(ta_observer_options), .kind = TA_MEMORY_DEVICE})};
    ta_profile *profiles[PROFILES] = {0};
    for (size_t action = 0; action < ACTIONS; action++) {
        for (size_t i = 0; i < PROFILES; i++) {
            if (action == PLAN[i].begin && (chosen == i || chosen == ALL)) {
                profiles[i] = ta_profile_begin(&(ta_profile_options){
                    sizeof(ta_profile_options), .rank = -1, .flags = PLAN[i].flags});
                CHECK(profiles[i]);
            } else if (profiles[i] && action == PLAN[i].end) {
                ta_profile_end(profiles[i]);
                figures[i] = figures_of(profiles[i]);
                ta_profile_free(profiles[i]);
                profiles[i] = NULL;
            } else if (profiles[i] && action % (100 + i) == 0) {
                CHECK(ta_profile_step(profiles[i]) == TA_OK);
            }
        }
        act(&program);
    }
    for (size_t i = 0; i < HANDLES; i++) {
        ta_scope_end(program.handles[i]);
    }
    for (size_t i = 0; i < SLOTS; i++) {
        ta_free(program.allocators[i % 2], program.buffers[i]);
    }
    ta_observer_free(program.observer);
    ta_release(program.allocators[0]);
    ta_release(program.allocators[1]);
    ta_release(limited);
}

Test(alongside, each_profile_has_the_figures_that_it_has_alone) {
    for (uint64_t seed = 1; seed <= rounds(5, 200); seed++) {
        char *together[PROFILES] = {0};
        char *alone[PROFILES] = {0};
        run_program(seed, ALL, together);
        for (size_t i = 0; i < PROFILES; i++) {
            run_program(seed, i, alone);
            CHECK(strstr(alone[i], "\"name\": \"a\""));
            cr_assert_str_eq(together[i], alone[i]);
            free(together[i]);
            free(alone[i]);
        }
    }
}

static ta_profile *begin_alongside(const char *trace_path) {
    return ta_profile_begin(&(ta_profile_options){sizeof(ta_profile_options), trace_path, -1,
                                                  .flags = TA_PROFILE_ALONGSIDE});
}

Test(alongside, there_is_room_for_three_and_one_other) {
    ta_profile *all[] = {begin_alongside(NULL), ta_profile_begin(NULL), begin_alongside(NULL),
                         begin_alongside(NULL)};
    cr_assert_null(begin_alongside(NULL));
    assert_error(TA_ERROR_INVALID_STATE, "3 profiles run alongside already");
    cr_assert_null(ta_profile_begin(NULL));
    assert_error(TA_ERROR_INVALID_STATE, "a profile is already active");
    for (size_t i = 0; i < COUNT(all); i++) {
        cr_assert_not_null(all[i]);
        ta_profile_free(all[i]);
    }
}

static void *run_an_op(void *barrier) {
    ta_scope *running = op("running");
    pthread_barrier_wait(barrier);
    pthread_barrier_wait(barrier);
    ta_scope_end(running);
    return NULL;
}

Test(alongside, a_thread_is_no_worker_for_a_scope_of_an_ended_profile, .fini = free_profile) {
    allocator = ta_profiled_new(ta_host());
    ta_profile *lasting = ta_profile_begin(NULL);
    ta_profile *earlier = begin_alongside(NULL);
    ta_scope *old = user("old");
    ta_scope *attached = ta_scope_attach(old);
    ta_profile_free(earlier);
    profile = begin_alongside(NULL);

    pthread_barrier_t barrier;
    pthread_t thread;
    CHECK(pthread_barrier_init(&barrier, NULL, 2) == 0);
    CHECK(pthread_create(&thread, NULL, run_an_op, &barrier) == 0);
    pthread_barrier_wait(&barrier);
    ta_scope *joined = ta_scope_attach_running();
    give(take(100));
    ta_scope_end(joined);
    pthread_barrier_wait(&barrier);
    pthread_join(thread, NULL);

    ta_scope_end(attached);
    ta_scope_end(old);
    ta_profile_free(lasting);
    cr_assert_eq(held_by(TA_LABEL_NONE, "running"), 100);
}

static void churn_or_overlap(size_t index, void *finished) {
    for (size_t i = 0; index == 0 ? i < 100 : !*(atomic_bool *)finished; i++) {
        if (index == 0) {
            ta_profile *other = ta_profile_begin(NULL);
            CHECK(other);
            give(take_in("inside", "a.py:1", 10));
            ta_profile_free(other);
        } else {
            void *buffer = take_in("worker", "a.py:2", 1000);
            give(ta_realloc(allocator, buffer, 2000, 0));
        }
    }
    *(atomic_bool *)finished = true;
}

Test(alongside, others_may_come_and_go_while_threads_allocate, .fini = free_profile) {
    char path[] = "/tmp/tensalloc-trace-XXXXXX";
    close(mkstemp(path));
    allocator = ta_profiled_new(ta_host());
    profile = begin_alongside(path);
    atomic_bool finished = false;
    run_threads(3, churn_or_overlap, &finished);
    check_profile_equals_trace(path);
    unlink(path);
    cr_assert_eq(device(0)->live, 0);
    assert_has(ta_profile_csv(profile), "\"inside\",100,1000,10,");
}
