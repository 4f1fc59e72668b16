/* What a long job does to the host allocator: threads that come and go, and the process's end. */
#include "alloc/os/os.h"
#include "alloc/pool/pool.h"
#include "tests/support/support.h"

#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 4, CALLS_A_THREAD = 5000 };

struct market {
    ta_allocator *allocator;
    uint64_t generation;
    _Atomic(uint64_t *) slots[512];
};

/* A buffer's first word is its length in words, and its others follow from that and their place.
 * Small ones are checked whole. */
static size_t stride_of(size_t words) { return words <= 16 ? 1 : words / 4; }

static uint64_t word_at(const uint64_t *buffer, size_t i) {
    return hash_address((uintptr_t)buffer + i) + buffer[0];
}

static uint64_t *make_filled(ta_allocator *allocator, size_t words) {
    uint64_t *buffer = ta_alloc(allocator, words * sizeof *buffer, 0);
    CHECK(buffer);
    buffer[0] = words;
    for (size_t i = words - 1; i > 0; i = excess_over(i, stride_of(words))) {
        buffer[i] = word_at(buffer, i);
    }
    return buffer;
}

static void free_filled(ta_allocator *allocator, uint64_t *buffer) {
    for (size_t i = buffer ? buffer[0] - 1 : 0; i > 0; i = excess_over(i, stride_of(buffer[0]))) {
        CHECK(buffer[i] == word_at(buffer, i));
    }
    ta_free(allocator, buffer);
}

static void trade_and_exit(size_t index, void *shared) {
    struct market *market = shared;
    uint64_t seed = (market->generation * WORKERS + index) << 24;
    for (size_t calls = 0; calls < CALLS_A_THREAD; calls += 2) {
        uint64_t dice = next_random(&seed);
        size_t words = random_size(&seed, dice % 256 ? 8 * KIB : 256 * KIB);
        _Atomic(uint64_t *) *slot = &market->slots[(dice >> 8) % COUNT(market->slots)];
        free_filled(market->allocator,
                    atomic_exchange(slot, make_filled(market->allocator, words)));
        if ((dice >> 32) % 4096 == 0) {
            check_pool(market->allocator);
        } else if ((dice >> 32) % 65536 == 1) {
            ta_trim(market->allocator);
        }
    }
}

Test(endurance, threads_hand_buffers_on_and_exit) {
    struct market market = {.allocator = ta_host()};
    struct pool *pool = (struct pool *)ta_host();
    ta_pool_options options = TA_POOL_OPTIONS_INIT;
    options.decay_seconds = 0.05;
    cr_assert_eq(ta_pool_set_options(ta_host(), &options), TA_OK);
    for (; market.generation < rounds(400000, 100000000) / WORKERS / CALLS_A_THREAD;
         market.generation++) {
        run_threads(WORKERS, trade_and_exit, &market);
        CHECK(pool->caches.count == 0);
        size_t live = 0;
        for (size_t i = 0; i < COUNT(market.slots); i++) {
            live += ta_allocated_size(ta_host(), market.slots[i]);
        }
        CHECK(stats_of(ta_host()).live_bytes == live);
        check_pool(ta_host());
    }
    for (size_t i = 0; i < COUNT(market.slots); i++) {
        free_filled(ta_host(), market.slots[i]);
    }
    ta_trim(ta_host());
    assert_size(stats_of(ta_host()).live_bytes, 0);
    assert_size(check_pool(ta_host()), 0);
}

/* ---- Frees that come last ---- */

enum { EXIT_FREED_ALL = 42 };
static ta_allocator *layers;
static void *survivors[2];
static pthread_key_t key;

static void use_layers(void) { free_stamped(layers, alloc_stamped(layers, 3000), 3000); }

/* Comes back for as many rounds of destructors as the C library runs, less the sanitizers' one. */
static void free_at_thread_exit(void *buffer) {
    static _Thread_local int round;
    free_stamped(layers, buffer, 100);
    if (++round < 3) {
        pthread_setspecific(key, alloc_stamped(layers, 100));
    }
}

static void leave_a_buffer(size_t index, void *unused) {
    (void)index, (void)unused;
    pthread_setspecific(key, alloc_stamped(layers, 100));
}

static void free_at_process_exit(void) {
    free_stamped(layers, survivors[0], 100);
    free_stamped(layers, survivors[1], 20 * MIB);
    run_threads(1, leave_a_buffer, NULL);
    use_layers();
    CHECK(ta_guard_check(layers) == TA_OK && ta_guard_check_leaks(layers) == TA_OK);
    ta_trim(layers);
    CHECK(stats_of(ta_host()).live_bytes == 0);
    _exit(EXIT_FREED_ALL);
}

static void start_layers(void) {
    layers = ta_profiled_new(ta_limit_new(ta_guard_new(ta_host(), NULL), GIB, NULL, NULL));
    CHECK(pthread_key_create(&key, free_at_thread_exit) == 0);
}

Test(endurance, every_layer_serves_thread_exit_destructors) {
    start_layers();
    ta_profile *profile = ta_profile_begin(NULL);
    run_threads(WORKERS, leave_a_buffer, NULL);
    ta_profile_free(profile);
    cr_assert(ta_guard_check(layers) == TA_OK && ta_guard_check_leaks(layers) == TA_OK);
    assert_size(((struct pool *)ta_host())->caches.count, 0);
}

static _Noreturn void live_and_exit(void) {
    /* Before the library's first use, so that this runs after any handler of its own. */
    CHECK(atexit(free_at_process_exit) == 0);
    start_layers();
    CHECK(ta_profile_begin(NULL) && ta_scope_begin("never ended", TA_SCOPE_OP));
    survivors[0] = alloc_stamped(layers, 100);
    survivors[1] = alloc_stamped(layers, 20 * MIB);
    exit(0);
}

/* TSan lets no forked child start a thread. */
Test(endurance, and_atexit_handlers, .disabled = SANITIZED) {
    pid_t child = fork();
    if (child == 0) {
        live_and_exit();
    }
    int status = -1;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == EXIT_FREED_ALL, "status %#x", status);
}
