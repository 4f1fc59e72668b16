/* What the kernel sees of ta_host(): resident memory, faults, mappings and limits. */
#include "alloc/pool/decay.h"
#include "tests/support/support.h"

#include <math.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

TestSuite(footprint, .disabled = SANITIZED);

static void configure(double decay_seconds, size_t max_idle, ta_huge_pages huge_pages) {
    ta_pool_options options = {sizeof options, decay_seconds, max_idle, huge_pages};
    cr_assert_eq(ta_pool_set_options(ta_host(), &options), TA_OK);
}

static void step(void) {
    void *buffers[40];
    for (size_t i = 0; i < COUNT(buffers); i++) {
        buffers[i] = alloc_stamped(ta_host(), 100 + i * i * i * 100);
    }
    for (size_t i = 0; i < COUNT(buffers); i++) {
        ta_free(ta_host(), buffers[i * 7 % COUNT(buffers)]);
    }
}

static void check_warm_steps(void) {
    configure(INFINITY, SIZE_MAX, TA_HUGE_PAGES_ON);
    step();
    step();
    size_t before = page_faults();
    step();
    assert_at_most(page_faults() - before, 10);
}

Test(footprint, a_warm_step_takes_no_faults) { check_warm_steps(); }

Test(footprint, nor_does_it_where_the_kernel_gives_no_huge_pages) {
    cr_assert_eq(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
    check_warm_steps();
}

Test(footprint, a_few_small_buffers_take_no_huge_page) {
    size_t before = resident_bytes();
    alloc_stamped(ta_host(), 24);
    alloc_stamped(ta_host(), 50000);
    assert_at_most(resident_bytes(), before + MIB);
}

static size_t huge_bytes(void) {
    return proc_field("/proc/self/smaps_rollup", "AnonHugePages") * KIB;
}

Test(footprint, buffers_that_are_hardly_written_get_no_huge_pages_until_others_are_filled) {
    size_t before = resident_bytes();
    for (size_t i = 0; i < 500; i++) {
        memset(ta_alloc(ta_host(), 1000000, 0), 1, 100);
    }
    assert_at_most(resident_bytes(), before + 500 * 2 * os_page_size() + 8 * MIB);
    size_t faults = page_faults();
    for (size_t i = 0; i < 100; i++) {
        alloc_stamped(ta_host(), 3000000);
    }
    if (huge_bytes() > 4 * MIB) {
        assert_at_most(page_faults() - faults, 300000000 / os_page_size() / 10);
    }
}

static bool has_made_room(void *pool) { return stats_of(pool).idle_bytes < 260 * MIB; }

Test(footprint, idle_memory_goes_back_when_the_rest_of_the_process_grows) {
    configure(86400, SIZE_MAX, TA_HUGE_PAGES_ON);
    ta_free(ta_host(), alloc_stamped(ta_host(), 300 * MIB));
    pool_follow_process((struct pool *)ta_host());
    pool_follow_process((struct pool *)ta_host());
    assert_at_most(300 * MIB, stats_of(ta_host()).idle_bytes);
    memset(os_map(40 * MIB, 1), 1, 40 * MIB);
    cr_assert(eventually(has_made_room, ta_host()));
}

Test(footprint, huge_pages_can_be_turned_off) {
    configure(5, SIZE_MAX, TA_HUGE_PAGES_OFF);
    size_t before = huge_bytes();
    alloc_stamped(ta_host(), 64 * MIB);
    assert_at_most(huge_bytes(), before + 4 * MIB);
}

Test(footprint, trim_gives_back_what_is_idle_around_live_buffers) {
    size_t before = resident_bytes();
    static void *small[50000];
    void *large[64];
    for (size_t i = 0; i < COUNT(small); i++) {
        small[i] = alloc_stamped(ta_host(), 64 + i % 5000);
    }
    for (size_t i = 0; i < COUNT(large); i++) {
        large[i] = alloc_stamped(ta_host(), i % 2 ? 300 * KIB : 3 * MIB);
    }
    for (size_t i = 0; i < COUNT(small); i++) {
        ta_free(ta_host(), small[i]);
    }
    for (size_t i = 0; i < COUNT(large); i += 2) {
        ta_free(ta_host(), large[i]);
    }
    ta_trim(ta_host());
    assert_at_most(resident_bytes(), before + 32 * 300 * KIB + 3 * MIB);
    for (size_t i = 1; i < COUNT(large); i += 2) {
        free_stamped(ta_host(), large[i], 300 * KIB);
    }
}

Test(footprint, growing_buffers_move_pages_instead_of_adding_them) {
    size_t before = resident_bytes();
    size_t size = 4 * MIB;
    void *buffer = alloc_stamped(ta_host(), size);
    for (; size < 100 * MIB; size += 3 * MIB) {
        void *larger = alloc_stamped(ta_host(), size + 3 * MIB);
        alloc_stamped(ta_host(), 300 * KIB);
        free_stamped(ta_host(), buffer, size);
        buffer = larger;
        check_pool(ta_host());
    }
    size_t peak_live = 2 * size - 3 * MIB + 32 * 300 * KIB;
    assert_at_most(resident_bytes(), before + peak_live + peak_live / 10);
}

Test(footprint, pinned_holes_are_released_before_the_heap_grows) {
    size_t before = resident_bytes();
    void *holes[100];
    for (size_t i = 0; i < COUNT(holes); i++) {
        holes[i] = alloc_stamped(ta_host(), 1536 * KIB);
        alloc_stamped(ta_host(), 512 * KIB);
    }
    for (size_t i = 0; i < COUNT(holes); i++) {
        ta_free(ta_host(), holes[i]);
    }
    for (size_t i = 0; i < 19; i++) {
        alloc_stamped(ta_host(), 8 * MIB);
    }
    assert_at_most(resident_bytes(), before + 202 * MIB * 11 / 10);
}

Test(footprint, a_failed_page_move_costs_only_addresses) {
    size_t before = resident_bytes();
    void *idle = alloc_stamped(ta_host(), 64 * MIB);
    void *pin = alloc_stamped(ta_host(), MIB);
    ta_free(ta_host(), alloc_stamped(ta_host(), 40 * MIB));
    ta_free(ta_host(), idle);
    refuse_system_call(SYS_mremap);
    void *larger = alloc_stamped(ta_host(), 80 * MIB);
    cr_assert_not(((struct pool *)ta_host())->heap.regions.can_move);
    check_pool(ta_host());
    free_stamped(ta_host(), pin, MIB);
    free_stamped(ta_host(), larger, 80 * MIB);
    ta_trim(ta_host());
    assert_at_most(resident_bytes(), before + 4 * MIB);
}

Test(footprint, a_hole_with_a_locked_page_does_not_keep_the_others) {
    char *locked = alloc_stamped(ta_host(), 64 * MIB);
    alloc_stamped(ta_host(), MIB);
    ta_free(ta_host(), alloc_stamped(ta_host(), 48 * MIB));
    cr_assert_eq(mlock(locked + 63 * MIB, 1), 0);
    ta_free(ta_host(), locked);
    ta_trim(ta_host());
    assert_at_most(stats_of(ta_host()).idle_bytes, 65 * MIB);
}

Test(footprint, a_large_calloc_stays_untouched_even_when_reused) {
    size_t before = resident_bytes();
    for (int i = 0; i < 3; i++) {
        char *zeros = ta_calloc(ta_host(), 1, GIB - 100, 0);
        assert_at_most(resident_bytes(), before + 8 * MIB);
        cr_assert_eq(zeros[GIB / 2], 0);
        zeros[GIB / 2] = 1;
        ta_free(ta_host(), zeros);
    }
}

Test(footprint, calloc_touches_no_fresh_page_at_any_size_above_one) {
    for (size_t size = 5000; size < 40 * MIB; size = size * 5 + 3) {
        ta_allocator *pool = ta_pool_new(ta_jemalloc(), NULL);
        size_t before = resident_bytes();
        for (size_t total = 0; total < 100 * MIB; total += size) {
            CHECK(ta_calloc(pool, size, 1, 0));
        }
        /* What there is are the records: 64 bytes for each, and the map. */
        assert_at_most(resident_bytes(), before + 3 * MIB);
        ta_release(pool);
    }
}

Test(footprint, nor_those_of_a_buffer_that_was_freed_untouched) {
    configure(5, SIZE_MAX, TA_HUGE_PAGES_OFF);
    char *first = ta_alloc(ta_host(), 12 * MIB, 0);
    first[5 * MIB] = 1;
    ta_free(ta_host(), first);
    size_t before = resident_bytes();
    cr_assert(ta_calloc(ta_host(), 12 * MIB, 1, 0) == first && first[5 * MIB] == 0);
    assert_at_most(resident_bytes(), before + MIB);
}

Test(footprint, pages_that_were_never_touched_are_not_idle) {
    char *buffer = ta_alloc(ta_host(), 500 * MIB, 0);
    memset(buffer, 1, 20 * MIB);
    ta_free(ta_host(), buffer);
    assert_at_most(20 * MIB, stats_of(ta_host()).idle_bytes);
    assert_at_most(stats_of(ta_host()).idle_bytes, 22 * MIB);
}

/* The chunk at a buffer's end may be mostly unused, and so stay on small pages. */
static bool all_are_promoted(void *heap_pointer) {
    struct heap *heap = heap_pointer;
    lock_acquire(&heap->lock);
    bool over = heap->regions.unpromoted_chunks <= 1;
    lock_release(&heap->lock);
    return over;
}

Test(footprint, in_dense_mode_only_dense_buffers_get_huge_pages) {
    configure(0.04, SIZE_MAX, TA_HUGE_PAGES_DENSE);
    struct heap *heap = &((struct pool *)ta_host())->heap;
    alloc_stamped(ta_host(), 64 * MIB);
    cr_assert(eventually(all_are_promoted, heap));
    size_t before = resident_bytes();
    char *sparse = ta_alloc(ta_host(), 512 * MIB, 0);
    for (size_t offset = 0; offset < 512 * MIB; offset += 2 * MIB) {
        sparse[offset] = 1;
    }
    os_sleep(0.1);
    assert_at_most(resident_bytes(), before + 256 * os_page_size() + 6 * MIB);
    cr_assert_not(all_are_promoted(heap));
}

Test(footprint, the_idle_cap_holds_after_each_free) {
    configure(INFINITY, 16 * MIB, TA_HUGE_PAGES_ON);
    size_t before = resident_bytes();
    ta_free(ta_host(), alloc_stamped(ta_host(), 200 * MIB));
    assert_at_most(stats_of(ta_host()).idle_bytes, 16 * MIB);
    assert_at_most(12 * MIB, stats_of(ta_host()).idle_bytes);
    assert_at_most(resident_bytes(), before + 18 * MIB);
}

static void fill_address_space(void *allocator) {
    limit_address_space(512 * MIB);
    for (size_t size = 10 * MIB; size > KIB; size /= 100) {
        void **last = NULL;
        size_t total = 0;
        for (void **buffer; (buffer = ta_alloc(allocator, size, 0)); total += size) {
            *buffer = last;
            last = buffer;
        }
        CHECK(ta_error_code() == TA_ERROR_OUT_OF_MEMORY && total > 400 * MIB);
        while (last) {
            void **earlier = *last;
            ta_free(allocator, last);
            last = earlier;
        }
        CHECK(stats_of(allocator).live_bytes == 0);
        ta_free(allocator, alloc_stamped(allocator, 300 * MIB));
    }
}

Test(footprint, an_address_space_limit_gives_a_clean_refusal) {
    cr_assert(survives_in_child(fill_address_space, ta_host()));
    cr_assert(survives_in_child(fill_address_space, ta_jemalloc()));
}

static void check_idle_pages_are_gone(void *parent_resident) {
    CHECK(resident_bytes() + 190 * MIB < *(size_t *)parent_resident);
}

Test(footprint, a_forked_child_does_not_hold_the_parents_idle_pages) {
    ta_free(ta_host(), alloc_stamped(ta_host(), 200 * MIB));
    size_t resident = resident_bytes();
    cr_assert(survives_in_child(check_idle_pages_are_gone, &resident));
    assert_at_most(200 * MIB, stats_of(ta_host()).idle_bytes);
}

Test(footprint, random_shapes_plateau_in_memory_address_space_and_mappings) {
    struct {
        void *ptr;
        size_t size;
    } slots[300] = {0};
    size_t before = resident_bytes();
    size_t live = 0;
    size_t peak = 0;
    uint64_t seed = 7;
    size_t shapes = rounds(100000, 400000);
    for (size_t i = 0; i < shapes; i++) {
        size_t slot = next_random(&seed) % COUNT(slots);
        ta_free(ta_host(), slots[slot].ptr);
        live -= slots[slot].size;
        live += slots[slot].size = random_size(&seed, 16 * MIB);
        slots[slot].ptr = alloc_stamped(ta_host(), slots[slot].size);
        peak = max_size(peak, live);
        if (i % 1000 == 999) {
            assert_at_most(resident_bytes(), before + peak + peak / 10);
        }
    }
    cr_log_info("%zu bytes resident, after a live peak of %zu", resident_bytes() - before, peak);
    assert_at_most(stats_of(ta_host()).reserved_bytes, 2 * GIB);
    assert_at_most(((struct pool *)ta_host())->heap.regions.mapping_splits, GIB / (2 * MIB));
}
