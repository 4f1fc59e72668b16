/* The pool on other machines' page sizes, where the kernel would refuse or round a range that is
 * aligned only to ours. */
#include "alloc/os/address_space.h"
#include "alloc/os/os.h"
#include "alloc/pool/pool.h"
#include "tests/faults/inject.h"
#include "tests/support/support.h"

static struct range arena;
static size_t arena_used;

static void *take_from_arena(void *context, size_t size, size_t alignment, ta_stream stream) {
    (void)context, (void)stream;
    size_t offset = round_up(arena_used, alignment);
    if (offset + size > arena.size) {
        return NULL;
    }
    arena_used = offset + size;
    return arena.start + offset;
}

static void keep(void *context, void *ptr, ta_stream stream) {
    (void)context, (void)ptr, (void)stream;
}

static void use_pool_over(ta_allocator *base, size_t page, size_t huge_page) {
    ta_allocator *pool = ta_pool_new(base, NULL);
    size_t discards = watched_discards();
    size_t moves = watched_moves();
    /* This keeps the first region, which would go back as soon as it was free. */
    ta_free(pool, ta_alloc(pool, 240 * MIB, 0));
    cr_assert(ta_alloc(pool, MIB, 0));
    /* A hole that is too small for the next buffer, so that its pages are moved there. */
    void *hole = ta_alloc(pool, 200 * MIB, 0);
    cr_assert(ta_alloc(pool, 200 * MIB + 1, 0));
    ta_free(pool, hole);
    ta_free(pool, ta_alloc(pool, 300 * MIB, 0));
    struct {
        char *ptr;
        size_t size;
    } slots[30] = {0};
    uint64_t seed = page + huge_page;
    for (size_t i = 0; i < 600; i++) {
        size_t slot = next_random(&seed) % COUNT(slots);
        char *old = slots[slot].ptr;
        CHECK(!old || (old[0] == 1 && old[slots[slot].size - 1] == 1));
        ta_free(pool, old);
        size_t size = slots[slot].size = random_size(&seed, i % 8 ? 4 * MIB : 256 * MIB);
        char *ptr = slots[slot].ptr = ta_alloc(pool, size, 0);
        CHECK(ptr);
        ptr[0] = ptr[size - 1] = 1;
        if (i % 100 == 99) {
            ta_trim(pool);
            CHECK(stats_of(pool).idle_bytes < COUNT(slots) * (2 * page + 16 * KIB));
        }
        check_pool(pool);
    }
    char *zeros = ta_calloc(pool, 70 * MIB + 1, 1, 0);
    cr_assert(zeros && zeros[0] == 0 && zeros[70 * MIB] == 0);
    cr_assert(watched_discards() > discards + 10);
    cr_assert(watched_moves() > moves || !((struct pool *)pool)->heap.regions.can_move);
    ta_release(pool);
}

static void use_pool_with(size_t page, size_t huge_page) {
    if (page < os_page_size()) {
        cr_skip_test("this machine's pages are larger");
    }
    arena = (struct range){os_map(4 * GIB, 32 * MIB), 4 * GIB};
    cr_assert(arena.start);
    pretend_page_sizes(page, huge_page, arena);
    ta_allocator_spec spec = {.struct_size = sizeof spec,
                              .name = "arena",
                              .discardable_pages = true,
                              .allocate = take_from_arena,
                              .deallocate = keep};
    ta_allocator *base = ta_allocator_new(&spec, NULL);
    use_pool_over(base, page, huge_page);
    ta_release(base);

    /* Regions that are mapped on demand follow this range. */
    char *chosen = address_space_choose(GIB, GIB);
    if (chosen) {
        pretend_page_sizes(page, huge_page, (struct range){chosen, (uintptr_t)chosen / 8});
        use_pool_over(ta_jemalloc(), page, huge_page);
    }
}

Test(page_sizes, arm64_with_16_kib_pages) { use_pool_with(16 * KIB, 32 * MIB); }
Test(page_sizes, arm64_with_64_kib_pages) { use_pool_with(64 * KIB, 512 * MIB); }
Test(page_sizes, power_with_hashed_page_tables) { use_pool_with(64 * KIB, 16 * MIB); }
Test(page_sizes, s390x) { use_pool_with(4 * KIB, MIB); }
Test(page_sizes, no_huge_pages) { use_pool_with(64 * KIB, 0); }
