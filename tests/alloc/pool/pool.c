/* The pool's placement and bookkeeping. */
#include "alloc/pool/pool.h"
#include "alloc/pool/slab.h"
#include "tests/support/support.h"

Test(pool, every_size_has_the_smallest_class_that_holds_it) {
    for (size_t size = 1; size <= LARGEST_CLASS_SIZE; size++) {
        unsigned size_class = class_of_size(size);
        CHECK(class_size(size_class) >= size && class_size(size_class - 1) < size);
        CHECK(class_size(size_class) - size < max_size(GRANULE, size / 16 + 1));
    }
    assert_size(class_size(LAST_SLAB_CLASS), LARGEST_SLAB_SIZE);
    assert_size(class_size(LAST_CLASS), LARGEST_CLASS_SIZE);
    for (unsigned size_class = 1; size_class <= LAST_SLAB_CLASS; size_class++) {
        CHECK(slab_size(size_class) % MAP_PAGE == 0);
        CHECK(slab_size(size_class) / class_size(size_class) <= 64);
        assert_at_most(slab_size(size_class) % class_size(size_class), slab_size(size_class) / 25);
    }
}

Test(pool, takes_the_smallest_hole_that_fits_and_merges_neighbours) {
    ta_allocator *pool = ta_host();
    ta_free(pool, ta_alloc(pool, 100 * MIB, 0));
    static const size_t mebibytes[] = {8, 1, 3, 1, 5, 1};
    char *buffers[COUNT(mebibytes)];
    for (size_t i = 0; i < COUNT(mebibytes); i++) {
        buffers[i] = ta_alloc(pool, mebibytes[i] * MIB, 0);
    }
    for (size_t i = 0; i < COUNT(mebibytes); i += 2) {
        ta_free(pool, buffers[i]);
    }
    cr_assert_eq(ta_alloc(pool, 4 * MIB, 0), buffers[4]);
    ta_free(pool, buffers[1]);
    cr_assert_eq(ta_alloc(pool, 12 * MIB, 0), buffers[0]);
}

Test(pool, equal_large_buffers_start_in_different_cache_sets) {
    uint64_t sets = 0;
    for (int i = 0; i < 12; i++) {
        sets |= UINT64_C(1) << ((uintptr_t)ta_alloc(ta_host(), MIB, 0) / CACHE_LINE % 64);
    }
    cr_assert_eq(__builtin_popcountll(sets), 12);
}

Test(pool, a_pointer_that_is_not_a_live_buffer_is_reported) {
    char *buffer = ta_alloc(ta_host(), MIB, 0);
    size_t live = stats_of(ta_host()).live_bytes;
    void *wrong[] = {&live, buffer + 64, buffer + 8192};
    for (size_t i = 0; i < COUNT(wrong); i++) {
        ta_alloc(ta_host(), 0, 0);
        ta_free(ta_host(), wrong[i]);
        assert_error(TA_ERROR_INVALID_ARGUMENT, "not a live buffer");
    }
    assert_size(stats_of(ta_host()).live_bytes, live);
    ta_free(ta_host(), buffer);
    ta_free(ta_host(), buffer);
    check_pool(ta_host());
}

static void use_at_random(ta_allocator *pool, uint64_t seed, size_t largest) {
    struct {
        void *ptr;
        size_t size;
    } slots[200] = {0};
    size_t live = 0;
    for (int i = 0; i < 20000; i++) {
        size_t slot = next_random(&seed) % COUNT(slots);
        if (slots[slot].ptr) {
            live -= slots[slot].size;
            free_stamped(pool, slots[slot].ptr, slots[slot].size);
        }
        size_t alignment = next_random(&seed) % 8 ? 0 : (size_t)1 << next_random(&seed) % 22;
        slots[slot].ptr = ta_alloc(pool, random_size(&seed, largest), alignment);
        CHECK(slots[slot].ptr && (uintptr_t)slots[slot].ptr % max_size(alignment, 1) == 0);
        live += slots[slot].size = ta_allocated_size(pool, slots[slot].ptr);
        stamp(slots[slot].ptr, slots[slot].size);
        if (i % 5000 == 4999) {
            ta_trim(pool);
        }
        if (i % 20 == 0) {
            check_pool(pool);
            CHECK(stats_of(pool).live_bytes == live);
        }
    }
    for (size_t slot = 0; slot < COUNT(slots); slot++) {
        free_stamped(pool, slots[slot].ptr, slots[slot].size);
    }
    ta_trim(pool);
    assert_size(check_pool(pool), 0);
    assert_size(stats_of(pool).reserved_bytes, 0);
}

Test(pool, invariants_hold_under_random_use) { use_at_random(ta_host(), 1, 16 * MIB); }

Test(pool, invariants_hold_without_page_moves_or_fences) {
    struct pool *pool = (struct pool *)ta_host();
    pool->heap.regions.can_move = false;
    pool->caches.can_fence = false;
    use_at_random(ta_host(), 2, 8 * MIB);
}

Test(pool, invariants_hold_on_memory_that_is_not_ours_to_discard) {
    struct user_base base = {0};
    ta_allocator *upstream = user_base_new(&base);
    ta_allocator *pool = ta_pool_new(upstream, NULL);
    use_at_random(pool, 3, 8 * MIB);
    assert_size(base.live_bytes, 0);
    ta_release(pool);
    ta_release(upstream);
}

Test(pool, exhaustion_is_clean_and_idle_memory_is_used_first) {
    struct user_base base = {.limit = 100 * MIB};
    ta_allocator *upstream = user_base_new(&base);
    ta_allocator *pool = ta_pool_new(upstream, NULL);
    static void *buffers[4000];
    size_t count = 0;
    while ((buffers[count] = ta_alloc(pool, 32 * KIB, 0))) {
        stamp(buffers[count++], 32 * KIB);
    }
    assert_error(TA_ERROR_OUT_OF_MEMORY, "32.0 KiB (32768 bytes): 100.0 MiB is in use");
    check_pool(pool);
    while (count > 0) {
        free_stamped(pool, buffers[--count], 32 * KIB);
    }
    /* This needs the thread's cache and every small region back. */
    free_stamped(pool, alloc_stamped(pool, 98 * MIB), 98 * MIB);
    ta_release(pool);
    ta_release(upstream);
    cr_assert(base.destroyed);
}

Test(pool, regions_that_are_outgrown_and_cannot_be_discarded_go_back) {
    struct user_base base = {0};
    ta_allocator *upstream = user_base_new(&base);
    ta_allocator *pool = ta_pool_new(upstream, NULL);
    for (size_t size = 32 * MIB; size <= 128 * MIB; size += 2 * MIB) {
        ta_free(pool, ta_alloc(pool, size, 0));
    }
    assert_at_most(base.live_bytes, 130 * MIB);
    ta_release(pool);
    ta_release(upstream);
}

/* Fresh, reused, moved and released memory all meet here. */
Test(pool, calloc_gives_zeros_whatever_the_memory_has_been_through) {
    char *buffers[24] = {0};
    uint64_t seed = 9;
    for (size_t i = 0; i < rounds(1500, 100000); i++) {
        char **buffer = &buffers[next_random(&seed) % COUNT(buffers)];
        size_t size = random_size(&seed, i % 4 ? MIB : 24 * MIB);
        if (i % 5 == 0) {
            *buffer = ta_realloc(ta_host(), *buffer, size, 0);
        } else {
            ta_free(ta_host(), *buffer);
            *buffer = ta_calloc(ta_host(), size, 1, i % 7 ? 0 : 8192);
            CHECK(*buffer && **buffer == 0 && memcmp(*buffer, *buffer + 1, size - 1) == 0);
        }
        memset(*buffer, 0xff, i % 3 ? ta_allocated_size(ta_host(), *buffer) : size / 2);
        if (i % 200 == 0) {
            ta_trim(ta_host());
        }
    }
    check_pool(ta_host());
}

Test(pool, calloc_clears_pages_that_were_moved_to_where_untouched_ones_were) {
    for (size_t shortfall = 0; shortfall < 2 * MIB; shortfall += 300 * KIB) {
        ta_allocator *pool = ta_pool_new(ta_jemalloc(), NULL);
        char *dirty[4];
        for (size_t i = 0; i < COUNT(dirty); i++) {
            dirty[i] = memset(ta_alloc(pool, 6 * MIB, 0), 0xff, 6 * MIB);
            ta_alloc(pool, 2 * MIB - (i == 3 ? shortfall + 40 * KIB : 0), 0);
        }
        ta_free(pool, ta_alloc(pool, 7 * MIB, 0));
        ta_trim(pool);
        for (size_t i = 0; i < COUNT(dirty); i++) {
            ta_free(pool, dirty[i]);
        }
        char *zeros = ta_calloc(pool, 7680, KIB, 0);
        cr_assert(zeros[0] == 0 && memcmp(zeros, zeros + 1, 7680 * KIB - 1) == 0);
        ta_release(pool);
    }
}

struct crowd {
    pthread_barrier_t filled;
    pthread_barrier_t trimmed;
};

static void fill_cache(void) {
    for (size_t size = 64; size <= LARGEST_CLASS_SIZE; size *= 4) {
        ta_free(ta_host(), alloc_stamped(ta_host(), size));
    }
}

static void wait_while_trimmed(size_t index, void *shared) {
    struct crowd *crowd = shared;
    fill_cache();
    pthread_barrier_wait(&crowd->filled);
    if (index == 0) {
        ta_trim(ta_host());
        CHECK(stats_of(ta_host()).reserved_bytes == 0);
    }
    pthread_barrier_wait(&crowd->trimmed);
    fill_cache();
}

/* Enough threads that some share a home slot. */
Test(pool, trim_empties_the_caches_of_sleeping_threads_and_exit_retires_them) {
    enum { THREADS = 200 };
    struct crowd crowd;
    pthread_barrier_init(&crowd.filled, NULL, THREADS);
    pthread_barrier_init(&crowd.trimmed, NULL, THREADS);
    run_threads(THREADS, wait_while_trimmed, &crowd);
    struct pool *pool = (struct pool *)ta_host();
    assert_size(pool->caches.count, 0);
    check_pool(ta_host());
    assert_size(pool->heap.used_bytes - pool->heap.free_slot_bytes,
                cache_bytes(&pool->caches.depot));
}

static void fill_cache_in_a_crowd(size_t index, void *shared) {
    struct crowd *crowd = shared;
    ta_free(ta_host(), ta_alloc(ta_host(), 64, 0));
    pthread_barrier_wait(&crowd->filled);
    for (size_t size = 5000; size <= ALWAYS_CACHED_SIZE; size += 500) {
        ta_free(ta_host(), ta_alloc(ta_host(), size, 0));
    }
    pthread_barrier_wait(&crowd->trimmed);
    struct cache_table *caches = &((struct pool *)ta_host())->caches;
    if (index == 0) {
        CHECK(caches_claim(caches) && caches_bytes(caches) <= 8 * MIB + 128 * 128 * KIB);
        caches_unclaim(caches);
    }
    pthread_barrier_wait(&crowd->filled);
}

Test(pool, many_more_threads_than_cpus_get_small_caches) {
    ((struct pool *)ta_host())->caches.full_budgets = 16;
    struct crowd crowd;
    pthread_barrier_init(&crowd.filled, NULL, 128);
    pthread_barrier_init(&crowd.trimmed, NULL, 128);
    run_threads(128, fill_cache_in_a_crowd, &crowd);
}

static void free_at_exit(void *buffer) {
    ta_free(ta_host(), buffer);
    fill_cache();
}

static void leave_a_buffer(size_t index, void *key) {
    (void)index;
    pthread_setspecific(*(pthread_key_t *)key, alloc_stamped(ta_host(), 100));
}

Test(pool, serves_thread_exit_destructors_that_run_after_its_own) {
    fill_cache();
    pthread_key_t key;
    pthread_key_create(&key, free_at_exit);
    run_threads(4, leave_a_buffer, &key);
    assert_size(((struct pool *)ta_host())->caches.count, 1);
    assert_size(stats_of(ta_host()).live_bytes, 0);
}

static void churn_or_reclaim(size_t index, void *shared) {
    atomic_int *reclaims_left = shared;
    while (*reclaims_left > 0) {
        if (index == 0) {
            struct pool *pool = (struct pool *)ta_host();
            caches_reclaim(&pool->caches, &pool->heap);
            --*reclaims_left;
        }
        size_t *first = ta_alloc(ta_host(), 64, 0);
        size_t *second = ta_alloc(ta_host(), 64, 0);
        *first = *second = index;
        ta_free(ta_host(), second);
        CHECK(first != second && *(volatile size_t *)first == index);
        ta_free(ta_host(), first);
    }
}

Test(pool, a_cache_can_be_emptied_while_its_owner_uses_it) {
    atomic_int reclaims_left = 3000;
    run_threads(2, churn_or_reclaim, &reclaims_left);
    check_pool(ta_host());
    assert_size(stats_of(ta_host()).live_bytes, 0);
}
