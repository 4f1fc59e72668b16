/* When idle memory goes back: the forecast, on made-up ticks, and the thread that acts on it. */
#include "alloc/pool/decay.h"
#include "tests/support/support.h"

#include <math.h>

Test(forecast, keeps_a_peak_for_the_decay_time) {
    static struct forecast forecast;
    assert_size(forecast_tick(&forecast, 1000), 1000);
    for (int i = 1; i < TICKS_PER_DECAY; i++) {
        assert_size(forecast_tick(&forecast, 10), 1000);
    }
    assert_size(forecast_tick(&forecast, 10), 10);
}

static size_t spike(size_t tick, size_t period) {
    (void)period;
    return tick == 0 ? 1000 : 900;
}

static size_t plateau(size_t tick, size_t period) { return tick < period / 2 ? 1000 : 100; }

static size_t triangle(size_t tick, size_t period) {
    return 100 + 10 * min_size(tick, period - tick);
}

Test(forecast, keeps_what_a_slow_loop_comes_back_for_until_it_stops) {
    size_t (*const shapes[])(size_t, size_t) = {spike, plateau, triangle};
    for (size_t shape = 0; shape < COUNT(shapes); shape++) {
        for (size_t period = 2; period < FORECAST_MEMORY; period += 7) {
            struct forecast forecast = {0};
            size_t kept = 0;
            for (size_t tick = 0; tick < 6 * period; tick++) {
                size_t needed = shapes[shape](tick % period, period);
                CHECK(tick < 2 * period || needed <= kept);
                kept = forecast_tick(&forecast, needed);
            }
            for (size_t tick = 0; tick < 2 * period + TICKS_PER_DECAY; tick++) {
                kept = forecast_tick(&forecast, 1);
            }
            assert_size(kept, 1);
        }
    }
}

static void set_decay(double seconds) {
    ta_pool_options options = TA_POOL_OPTIONS_INIT;
    options.decay_seconds = seconds;
    CHECK(ta_pool_set_options(ta_host(), &options) == TA_OK);
}

static bool has_little_idle(void *allocator) { return stats_of(allocator).idle_bytes <= 4 * MIB; }

static bool is_unwatched(void *pool) { return !((struct pool *)pool)->watched; }

static bool has_threads(void *count) {
    return proc_field("/proc/self/status", "Threads") == *(size_t *)count;
}

static void run_a_phase(void *unused) {
    (void)unused;
    void *phase = alloc_stamped(ta_host(), 100 * MIB);
    void *pin = alloc_stamped(ta_host(), 5 * MIB);
    ta_free(ta_host(), phase);
    CHECK(eventually(has_little_idle, ta_host()) && eventually(is_unwatched, ta_host()));
    free_stamped(ta_host(), pin, 5 * MIB);
}

Test(decay, returns_a_finished_phase_with_no_further_calls_and_then_ends_its_thread) {
    set_decay(0.02);
    size_t threads = proc_field("/proc/self/status", "Threads");
    for (int phase = 0; phase < 3; phase++) {
        run_a_phase(NULL);
        cr_assert(SANITIZED || eventually(has_threads, &threads));
    }
}

Test(decay, works_in_a_child_forked_while_the_thread_runs, .disabled = SANITIZED) {
    set_decay(0.2);
    ta_free(ta_host(), alloc_stamped(ta_host(), 100 * MIB));
    cr_assert(survives_in_child(run_a_phase, NULL));
}

Test(decay, can_be_turned_off_and_on) {
    set_decay(INFINITY);
    ta_free(ta_host(), alloc_stamped(ta_host(), 100 * MIB));
    cr_assert(is_unwatched(ta_host()) && !has_little_idle(ta_host()));
    set_decay(0.02);
    cr_assert(eventually(has_little_idle, ta_host()));
}

static bool holds_no_regions(void *pool) { return stats_of(pool).reserved_bytes == 0; }

Test(decay, returns_regions_that_small_buffers_had_pinned) {
    struct user_base base = {0};
    ta_allocator *upstream = user_base_new(&base);
    ta_pool_options options = TA_POOL_OPTIONS_INIT;
    options.decay_seconds = 0.02;
    ta_allocator *pool = ta_pool_new(upstream, &options);
    void *phase = ta_alloc(pool, 31 * MIB, 0);
    void *pin = ta_alloc(pool, 64 * KIB, 0);
    ta_free(pool, phase);
    cr_assert(eventually(is_unwatched, pool));
    ta_free(pool, pin);
    cr_assert(eventually(holds_no_regions, pool));
    ta_release(pool);
    ta_release(upstream);
}

static bool decays_with_use(void *allocator) {
    ta_free(allocator, ta_alloc(allocator, MIB, 0));
    return has_little_idle(allocator);
}

Test(decay, tries_again_when_its_thread_could_not_start) {
    set_decay(0.02);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, (size_t)1 << 47);
    pthread_setattr_default_np(&attributes);
    /* As if this one had asked for the thread while it was failing to start. */
    ta_allocator *other = ta_pool_new(ta_jemalloc(), NULL);
    as_pool(other)->watched = true;
    ta_free(ta_host(), alloc_stamped(ta_host(), 100 * MIB));
    cr_assert(is_unwatched(ta_host()) && is_unwatched(other));
    ta_release(other);
    pthread_attr_setstacksize(&attributes, 8 * MIB);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
    cr_assert(eventually(decays_with_use, ta_host()));
}

/* The decay thread is left with nothing due for hours, and the test plays the clock. */
Test(decay, spares_a_loop_whose_steps_outlast_the_decay_time) {
    enum { DECAY = 40000, TICK = DECAY / TICKS_PER_DECAY, TICKS_A_STEP = 20 };
    set_decay(DECAY);
    struct pool *pool = (struct pool *)ta_host();
    double now = os_now();
    for (int step = 0; step < 5; step++) {
        cr_assert_eq(has_little_idle(ta_host()), step < 2);
        ta_free(ta_host(), alloc_stamped(ta_host(), 100 * MIB));
        for (int tick = 0; tick < TICKS_A_STEP; tick++) {
            pool_decay(pool, now += TICK + 1);
        }
    }
}

Test(decay, a_pool_can_be_destroyed_at_any_moment) {
    ta_pool_options options = TA_POOL_OPTIONS_INIT;
    options.decay_seconds = 0.01;
    for (int i = 0; i < 40; i++) {
        ta_allocator *pool = ta_pool_new(ta_jemalloc(), &options);
        ta_free(pool, ta_alloc(pool, 200 * MIB, 0));
        os_sleep(0.0005 * i);
        ta_release(pool);
        assert_size(stats_of(ta_jemalloc()).live_bytes, 0);
    }
}
