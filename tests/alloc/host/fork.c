#include "alloc/os/os.h"
#include "tests/support/conformance.h"

#include <unistd.h>

enum { WORKERS = 3 };

struct load {
    ta_tracker *tracker;
    ta_allocator *profiled;
    ta_allocator *wrappers;
    atomic_int forks_left;
};

static void use_every_layer(struct load *load, uint64_t *seed) {
    ta_scope *scope = ta_scope_begin("op", TA_SCOPE_OP);
    size_t size = random_size(seed, 512 * KIB);
    ta_allocator *layers[] = {ta_host(), ta_jemalloc(), load->profiled, load->wrappers};
    for (size_t i = 0; i < COUNT(layers); i++) {
        size = layers[i] == load->wrappers ? size / 64 + 1 : size; /* the guard fills it all */
        free_stamped(layers[i], alloc_stamped(layers[i], size), size);
    }
    ta_scope_end(scope);
}

static void in_child(void *load) {
    uint64_t seed = 0;
    for (int i = 0; i < 30; i++) {
        use_every_layer(load, &seed);
    }
    ta_trim(ta_host());
    check_pool(ta_host());
}

static void fork_or_work(size_t index, void *shared) {
    struct load *load = shared;
    uint64_t seed = index << 32;
    while (load->forks_left > 0) {
        if (index == WORKERS) {
            CHECK(survives_in_child(in_child, load));
            load->forks_left--;
        } else {
            use_every_layer(load, &seed);
        }
    }
}

static void fork_under_load(void *forks) {
    struct load load = {.tracker = ta_tracker_new(ta_host()), .forks_left = *(int *)forks};
    load.profiled = ta_profiled_new(ta_tracker_allocator(load.tracker));
    ta_allocator *placed = ta_numa_new("local", NULL); /* NULL where the system refuses */
    ta_guard_options options = {sizeof options, MIB, NULL, NULL};
    load.wrappers =
        limit_over(wrapped(ta_guard_new(placed ? placed : ta_host(), &options), placed));
    ta_profile *profile = ta_profile_begin(NULL);
    run_threads(WORKERS + 1, fork_or_work, &load);
    ta_profile_free(profile);
    CHECK(ta_guard_check(load.wrappers) == TA_OK);
    ta_release(load.wrappers);
    ta_release(load.profiled);
    CHECK(ta_tracker_finish(load.tracker).requested.live == 0);
}

/* The sanitizers' own malloc is not safe across a fork under load. */
Test(fork, every_child_of_a_busy_process_can_allocate, .disabled = SANITIZED) {
    fork_under_load(&(int){(int)rounds(200, 1000)});
}

Test(fork, so_can_one_forked_while_jemalloc_makes_its_first_mappings, .disabled = SANITIZED) {
    for (size_t fresh_process = 0; fresh_process < rounds(100, 1000); fresh_process++) {
        cr_assert(survives_in_child(fork_under_load, &(int){1}));
    }
}

/* Everything that the library sets up at first use: the pool, jemalloc's arena, the thread's cache,
 * the decay thread and hwloc. */
static void start_everything(void *unused) {
    (void)unused;
    ta_free(ta_host(), ta_alloc(ta_host(), 100, 0));
    void *large = ta_alloc(ta_host(), 9 * MIB, 0);
    CHECK(large);
    ta_free(ta_host(), large);
    free(ta_numa_describe());
}

static void start_or_fork(size_t index, void *barrier) {
    pthread_barrier_wait(barrier);
    if (index < WORKERS) {
        start_everything(NULL);
        return;
    }
    uint64_t seed = (uint64_t)getpid();
    os_sleep((double)random_size(&seed, 2048) * 1e-6);
    CHECK(survives_in_child(start_everything, NULL));
}

static void fork_during_first_use(void *unused) {
    (void)unused;
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, WORKERS + 1);
    run_threads(WORKERS + 1, start_or_fork, &barrier);
}

Test(fork, and_one_forked_during_the_first_calls, .disabled = SANITIZED) {
    for (size_t fresh_process = 0; fresh_process < rounds(100, 1000); fresh_process++) {
        cr_assert(survives_in_child(fork_during_first_use, NULL));
    }
}

static void overwrite_and_free(void *buffer) {
    CHECK(is_stamped(buffer, 3 * MIB));
    ta_free(ta_host(), memset(buffer, 0, 3 * MIB));
}

Test(fork, a_child_has_its_own_copy_of_live_buffers) {
    void *idle = alloc_stamped(ta_host(), 3 * MIB);
    void *buffer = alloc_stamped(ta_host(), 3 * MIB);
    ta_free(ta_host(), idle);
    cr_assert(survives_in_child(overwrite_and_free, buffer));
    cr_assert(is_stamped(buffer, 3 * MIB));
}
