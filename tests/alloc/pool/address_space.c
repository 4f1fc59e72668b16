/* The pool under limits on address space, and its use of addresses and mappings in a long job. */
#include "alloc/pool/pool.h"
#include "tests/support/support.h"

#include <sys/prctl.h>
#include <sys/resource.h>

TestSuite(address_space, .disabled = SANITIZED);

Test(address_space, batches_that_get_longer_need_little_more_than_their_size) {
    ta_free(ta_host(), alloc_stamped(ta_host(), 10 * MIB));
    limit_address_space((590 + 40 * 8) * MIB / 100 * 105);
    for (size_t i = 0; i < 40; i++) {
        void *batch = ta_alloc(ta_host(), (200 + 10 * i) * MIB, 0);
        CHECK(batch && ta_alloc(ta_host(), 8 * MIB, 0));
        ta_free(ta_host(), batch);
    }
    check_pool(ta_host());
}

Test(address_space, holes_smaller_than_a_huge_page_are_given_up_too) {
    ta_free(ta_host(), alloc_stamped(ta_host(), 10 * MIB));
    limit_address_space(400 * MIB / 100 * 110);
    void *holes[200];
    for (size_t i = 0; i < COUNT(holes); i++) {
        holes[i] = ta_alloc(ta_host(), 1536 * KIB, 0);
        CHECK(holes[i] && ta_alloc(ta_host(), 512 * KIB, 0));
    }
    for (size_t i = 0; i < COUNT(holes); i++) {
        ta_free(ta_host(), holes[i]);
    }
    CHECK(ta_alloc(ta_host(), 300 * MIB, 0));
    check_pool(ta_host());
}

static void free_and_map(int resource, const char *field) {
    size_t limit = proc_field("/proc/self/status", field) * KIB + GIB;
    CHECK(setrlimit(resource, &(struct rlimit){limit, limit}) == 0);
    void *buffer = ta_alloc(ta_host(), 880 * MIB, 0);
    CHECK(buffer && ta_alloc(ta_host(), MIB, 0));
    ta_free(ta_host(), buffer);
    CHECK(os_map(880 * MIB, 1));
}

Test(address_space, what_is_freed_is_left_to_the_rest_of_the_process) {
    free_and_map(RLIMIT_AS, "VmSize");
}

Test(address_space, under_a_data_limit_too) { free_and_map(RLIMIT_DATA, "VmData"); }

Test(address_space, a_tight_limit_is_not_spent_on_a_thread) {
    size_t threads = proc_field("/proc/self/status", "Threads");
    limit_address_space(GIB);
    alloc_stamped(ta_host(), 20 * MIB);
    assert_size(proc_field("/proc/self/status", "Threads"), threads);
}

Test(address_space, a_generous_limit_costs_no_faults) {
    limit_address_space(16 * GIB);
    ta_free(ta_host(), alloc_stamped(ta_host(), 200 * MIB));
    size_t before = page_faults();
    ta_free(ta_host(), alloc_stamped(ta_host(), 200 * MIB));
    assert_at_most(page_faults() - before, 10);
}

Test(address_space, a_pool_over_a_limit_takes_it_little_by_little) {
    ta_allocator *limit = ta_limit_new(ta_jemalloc(), GIB, NULL, NULL);
    ta_allocator *pool = ta_pool_new(limit, NULL);
    size_t used = 0;
    cr_assert(ta_alloc(pool, 64, 0) && ta_limit_used(limit, &used) == TA_OK);
    assert_size(used, ((struct pool *)pool)->heap.regions.chunk_size);
    size_t count = 0;
    while (ta_alloc(pool, 300 * KIB, 0)) {
        count++;
    }
    assert_at_most(GIB / 100 * 95, count * 300 * KIB);
}

static bool count_line(char *line, void *count) { /* NOLINT(readability-non-const-parameter) */
    (void)line;
    ++*(size_t *)count;
    return true;
}

/* Replaces as many buffers as there are, with sizes that never repeat. Only a byte in each 2 MiB is
 * touched, so a fault stands for that much. */
static void varying_step(uint64_t *seed) {
    static char *buffers[60];
    for (size_t i = 0; i < COUNT(buffers); i++) {
        char **buffer = &buffers[next_random(seed) % COUNT(buffers)];
        size_t size = 20 * MIB + next_random(seed) % (350 * MIB);
        ta_free(ta_host(), *buffer);
        CHECK((*buffer = ta_alloc(ta_host(), size, 0)));
        struct range chunks = aligned_part((struct range){*buffer, size}, 2 * MIB);
        for (size_t offset = 0; offset < chunks.size; offset += 2 * MIB) {
            chunks.start[offset] = 1;
        }
    }
}

Test(address_space, a_large_heap_with_varying_batches_does_not_age) {
    const struct heap *heap = &((struct pool *)ta_host())->heap;
    if (prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) != 0 || !heap->regions.can_move ||
        os_physical_memory() < 4 * GIB) {
        cr_skip_test("cannot simulate a large heap here");
    }
    enum { MEASURED_STEPS = 200 };
    uint64_t seed = 5;
    size_t faults = 0;
    for (size_t left = rounds(1200, 100000); left > 0; left--) {
        faults = left == MEASURED_STEPS ? page_faults() : faults;
        varying_step(&seed);
    }
    size_t refaulted = (page_faults() - faults) * 2 * MIB / MEASURED_STEPS;
    size_t mappings = 0;
    os_read_lines("/proc/self/maps", count_line, &mappings);
    lock_acquire((struct lock *)&heap->lock);
    size_t demand = heap_demand(heap);
    size_t moves = heap->regions.last_mapping;
    lock_release((struct lock *)&heap->lock);
    cr_log_info("%zu MiB: %zu moves, %zu mappings, %zu MiB refaulted a step", demand / MIB, moves,
                mappings, refaulted / MIB);
    cr_assert(demand > 12 * GIB && moves > MAX_MAPPING_SPLITS);
    assert_at_most(refaulted, demand / 100);
    assert_at_most(mappings, MAX_MAPPING_SPLITS / 4 * 3);
    assert_at_most(stats_of(ta_host()).reserved_bytes, demand / 10 * 22);
    check_pool(ta_host());
}
