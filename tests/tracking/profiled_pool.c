/* The profiled wrapper straight over a pool, where it takes no lock between profiles. */
#include "alloc/pool/tags.h"
#include "tests/support/conformance.h"
#include "tests/support/machines.h"
#include "tracking/profiler.h"

#include <sys/syscall.h>

static size_t live_in(const ta_profile *profile) {
    lock_acquire(&profiler_lock);
    size_t live = profile->analysis.devices->live;
    lock_release(&profiler_lock);
    return live;
}

static void use_every_call(size_t index, void *allocator) {
    (void)index;
    for (size_t size = 1; size < 8 * MIB; size = size * 3 + 1) {
        void *buffer = ta_realloc(allocator, ta_calloc(allocator, size, 1, 0), 2 * size, 0);
        CHECK(ta_owns(allocator, buffer) && ta_requested_size(allocator, buffer) == 2 * size);
        ta_free(allocator, buffer);
    }
}

Test(profiled_pool, needs_no_lock_of_the_profilers_between_profiles) {
    ta_allocator *allocator = profiled_over(ta_host());
    ta_profile_free(ta_profile_begin(NULL));
    lock_acquire(&profiler_lock);
    run_threads(2, use_every_call, allocator);
    lock_release(&profiler_lock);
    ta_release(allocator);
}

struct turns {
    ta_allocator *allocator;
    pthread_barrier_t barrier;
    uintptr_t lines[2][300];
};

static void allocate_in_turn(size_t index, void *shared) {
    struct turns *turns = shared;
    for (size_t i = 0; i < COUNT(turns->lines[0]); i++) {
        void *slot = ta_alloc(turns->allocator, 64 * (1 + i % 3), 0);
        slot_tag *tags = page_map_tags(&((struct pool *)ta_host())->map, slot);
        turns->lines[index][i] = (uintptr_t)&tags[granule_in_page(slot)] / CACHE_LINE;
        pthread_barrier_wait(&turns->barrier);
    }
}

Test(profiled_pool, threads_write_their_tags_to_different_cache_lines) {
    static struct turns turns;
    turns.allocator = profiled_over(ta_host());
    pthread_barrier_init(&turns.barrier, NULL, 2);
    run_threads(2, allocate_in_turn, &turns);
    for (size_t i = 0; i < COUNT(turns.lines[0]); i++) {
        for (size_t k = 0; k < COUNT(turns.lines[1]); k++) {
            CHECK(turns.lines[0][i] != turns.lines[1][k]);
        }
    }
}

/* More wrappers than a pool has tags for, so that the last ones keep records of their own. */
static void check_later_profile(ta_allocator *pool) {
    static const size_t sizes[] = {1, 100, 4096, 4097, 100000, 3 * MIB};
    ta_allocator *wrappers[TAG_OWNERS + 2];
    void *buffers[COUNT(wrappers)][COUNT(sizes)];
    void *unseen = ta_alloc(pool, 100, 0);
    size_t total = 0;
    for (size_t w = 0; w < COUNT(wrappers); w++) {
        wrappers[w] = ta_profiled_new(pool);
        for (size_t s = 0; s < COUNT(sizes); s++) {
            ta_free(wrappers[w], ta_alloc(wrappers[w], sizes[s], 0));
            buffers[w][s] = ta_alloc(wrappers[w], sizes[s], w % 2 ? 0 : 2048);
            total += sizes[s];
            cr_assert_not(w > 0 && ta_owns(wrappers[w - 1], buffers[w][s]));
        }
        ta_free(wrappers[w], unseen);
        assert_error(TA_ERROR_INVALID_ARGUMENT, "not a live buffer");
    }
    ta_profile *profile = ta_profile_begin(NULL);
    assert_size(live_in(profile), total);
    for (size_t w = 0; w < COUNT(wrappers); w++) {
        for (size_t s = 0; s < COUNT(sizes); s++) {
            ta_free(wrappers[w], buffers[w][s]);
        }
        ta_release(wrappers[w]);
    }
    assert_size(live_in(profile), 0);
    ta_profile_free(profile);
    ta_free(pool, unseen);
    ta_release(pool);
}

Test(profiled_pool, a_later_profile_sees_each_wrappers_buffers) { check_later_profile(ta_host()); }

Test(profiled_pool, in_a_group_of_pools_too) {
    require_binding();
    check_later_profile(ta_numa_new("local", NULL));
}

Test(profiled_pool, and_where_the_kernel_will_not_fence) {
    refuse_system_call(SYS_membarrier);
    check_later_profile(ta_host());
}

Test(profiled_pool, a_new_wrapper_does_not_inherit_a_released_ones_buffers) {
    ta_allocator *first = profiled_over(ta_host());
    void *buffers[] = {ta_alloc(first, 100, 0), ta_alloc(first, MIB, 0)};
    ta_release(first);
    ta_allocator *second = profiled_over(ta_host());
    cr_assert(!ta_owns(second, buffers[0]) && !ta_owns(second, buffers[1]));
    ta_release(second);
}

enum { CHURNERS = 3 };

struct race {
    ta_allocator *allocator;
    pthread_barrier_t barrier;
    atomic_bool has_begun;
    atomic_size_t live;
};

/* Profiles begin and end while buffers come, go and grow. Each is checked once all is still. */
static void begin_or_churn(size_t index, void *shared) {
    struct race *race = shared;
    void *buffers[16] = {0};
    uint64_t seed = index;
    ta_profile *profile = NULL;
    for (size_t round = 0; round < rounds(150, 20000); round++) {
        if (index == CHURNERS) {
            ta_profile_free(profile);
            os_sleep(0.0001);
            profile = ta_profile_begin(NULL);
            race->has_begun = true;
        }
        while (!race->has_begun) {
            void **slot = &buffers[next_random(&seed) % COUNT(buffers)];
            size_t size = random_size(&seed, MIB);
            race->live += size - ta_requested_size(race->allocator, *slot);
            if (size % 2) {
                ta_free(race->allocator, *slot);
                *slot = NULL;
            }
            CHECK((*slot = ta_realloc(race->allocator, *slot, size, 0)));
        }
        pthread_barrier_wait(&race->barrier);
        if (index == CHURNERS) {
            CHECK(live_in(profile) == race->live);
            race->has_begun = false;
        }
        pthread_barrier_wait(&race->barrier);
    }
    ta_profile_free(profile);
    for (size_t i = 0; i < COUNT(buffers); i++) {
        ta_free(race->allocator, buffers[i]);
    }
}

Test(profiled_pool, a_profile_that_begins_amid_calls_counts_each_buffer_once) {
    struct race race = {.allocator = profiled_over(ta_host())};
    pthread_barrier_init(&race.barrier, NULL, CHURNERS + 1);
    run_threads(CHURNERS + 1, begin_or_churn, &race);
    ta_release(race.allocator);
}
