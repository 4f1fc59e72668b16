/* What a program tells the kernel about its buffers' pages, and what the administrator has told it.
 */
#include "alloc/pool/pool.h"
#include "tests/support/support.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

TestSuite(page_attributes, .disabled = SANITIZED);

static const struct regions *host_regions(void) {
    return &((struct pool *)ta_host())->heap.regions;
}

/* Leaves a hole that is too small for the next buffer, so that its pages are wanted there. Returns
 * the live buffer behind it. */
static char *leave_hole(char **hole, size_t size) {
    *hole = alloc_stamped(ta_host(), size);
    char *pin = alloc_stamped(ta_host(), MIB);
    ta_free(ta_host(), *hole);
    return pin;
}

Test(page_attributes, moves_can_be_turned_off) {
    setenv("TENSALLOC_PAGE_MOVES", "off", 1);
    size_t before = resident_bytes();
    char *hole = NULL;
    leave_hole(&hole, 64 * MIB);
    refuse_system_call(SYS_mremap);
    alloc_stamped(ta_host(), 80 * MIB);
    cr_assert(ta_error_code() == TA_OK && !host_regions()->can_move &&
              host_regions()->mapping_splits <= 2);
    assert_at_most(resident_bytes(), before + 92 * MIB);
}

Test(page_attributes, a_move_leaves_live_memory_locked) {
    char *hole = NULL;
    char *pin = leave_hole(&hole, 6 * MIB);
    /* One kernel mapping, as under mlockall. */
    if (mlock(hole, (size_t)(pin - hole) + MIB) != 0) {
        cr_skip_test("cannot lock 7 MiB");
    }
    alloc_stamped(ta_host(), 7 * MIB);
    cr_assert(os_has_locked_pages(aligned_part((struct range){pin, MIB}, 64 * KIB).start, 1));
    assert_at_most(proc_field("/proc/self/status", "VmLck") * KIB, 5 * MIB);
    check_pool(ta_host());
}

Test(page_attributes, a_late_mlockall_brings_in_none_of_the_heaps_spare_addresses) {
    char *hole = NULL;
    leave_hole(&hole, 300 * MIB);
    ta_trim(ta_host());
    assert_at_most(stats_of(ta_host()).reserved_bytes, 4 * MIB);
    size_t mapped = proc_field("/proc/self/status", "VmSize") * KIB;
    if (mlockall(MCL_CURRENT) != 0) {
        cr_skip_test("cannot lock the process");
    }
    assert_at_most(resident_bytes(), min_size(mapped, 100 * MIB));
}

static void check_stamp(void *buffer) {
    CHECK(is_stamped(((struct range *)buffer)->start, ((struct range *)buffer)->size));
}

static int lock_pages(void *start, size_t size, int unused) {
    (void)unused;
    return mlock(start, size);
}

static void reuse_after(int (*set)(void *, size_t, int), int value) {
    static const size_t requests[][2] = {
        {8 * KIB, 4 * KIB}, {3 * MIB, 4 * KIB}, {8 * MIB, 0}, {40 * MIB, 0}};
    for (size_t i = 0; i < COUNT(requests); i++) {
        size_t size = requests[i][0];
        if (size != 8 * MIB) { /* which is reset only because it makes the heap grow */
            ta_free(ta_host(), ta_alloc(ta_host(), size + MIB, 0));
        }
        char *first = ta_alloc(ta_host(), size, requests[i][1]);
        struct range pages = aligned_part((struct range){first, min_size(size, 3 * MIB)}, 4 * KIB);
        cr_assert_eq(set(pages.start, pages.size, value), 0);
        ta_free(ta_host(), first);
        assert_size(proc_field("/proc/self/status", "VmLck"), 0);
        struct range next = {alloc_stamped(ta_host(), size + 300 * KIB), size + 300 * KIB};
        /* Locked pages are unmapped, so their place need not be the next to be used. */
        cr_assert(set == lock_pages || ranges_overlap(next, pages));
        cr_assert(survives_in_child(check_stamp, &next), "a buffer of %zu bytes", size);
        ta_free(ta_host(), next.start);
        check_pool(ta_host());
    }
}

Test(page_attributes, the_next_user_can_write) { reuse_after(mprotect, PROT_NONE); }
Test(page_attributes, the_next_user_is_not_locked) { reuse_after(lock_pages, 0); }
Test(page_attributes, a_child_has_the_next_users_pages) { reuse_after(madvise, MADV_DONTFORK); }
Test(page_attributes, and_their_contents) { reuse_after(madvise, MADV_WIPEONFORK); }

Test(page_attributes, a_resized_buffer_leaves_none_behind) {
    static const size_t sizes[] = {20 * MIB, 60 * MIB};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        ta_allocator *pool = ta_pool_new(ta_jemalloc(), NULL);
        ta_alloc(pool, 300 * KIB, 0);
        char *first = ta_alloc(pool, 40 * MIB, 0);
        ta_alloc(pool, 4 * MIB, 0);
        struct range pages = aligned_part((struct range){first, 19 * MIB}, 4 * KIB);
        cr_assert_eq(madvise(pages.start, pages.size, MADV_DONTFORK), 0);
        ta_free(pool, ta_realloc(pool, first, sizes[i], 0));
        bool was_reused = false;
        for (size_t k = 0; k < 12; k++) {
            struct range next = {alloc_stamped(pool, MIB), MIB};
            was_reused |= ranges_overlap(next, pages);
            cr_assert(survives_in_child(check_stamp, &next));
        }
        cr_assert(was_reused);
        ta_release(pool);
    }
}

Test(page_attributes, addresses_that_someone_else_has_mapped_are_left_to_them) {
    char *first = alloc_stamped(ta_host(), MIB);
    char *theirs = first + 8 * MIB;
    cr_assert_eq(os_map_at(theirs, MIB), 0);
    stamp(theirs, MIB);
    free_stamped(ta_host(), alloc_stamped(ta_host(), 20 * MIB), 20 * MIB);
    check_pool(ta_host());
    free_stamped(ta_host(), first, MIB);
    ta_trim(ta_host());
    cr_assert(is_stamped(theirs, MIB) && stats_of(ta_host()).reserved_bytes == 0);
}

/* The kernel goes on making huge pages, so any that the pool asks for show. */
static void forbid_huge_pages_and_allocate(void *result) {
    static const char folder[] = "/sys/kernel/mm/transparent_hugepage";
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("none", folder, "tmpfs", 0, NULL) != 0 || chdir(folder) != 0) {
        return;
    }
    static const char *const files[][2] = {{"enabled", "always madvise [never]\n"},
                                           {"hpage_pmd_size", "2097152\n"}};
    for (size_t i = 0; i < COUNT(files); i++) {
        FILE *file = fopen(files[i][0], "w");
        CHECK(file && fputs(files[i][1], file) >= 0 && fclose(file) == 0);
    }
    size_t before = proc_field("/proc/self/smaps_rollup", "AnonHugePages");
    char *hole = NULL;
    leave_hole(&hole, 3 * MIB);
    ta_trim(ta_host());
    alloc_stamped(ta_host(), 3 * MIB);
    CHECK(proc_field("/proc/self/smaps_rollup", "AnonHugePages") == before);
    *(bool *)result = true;
}

Test(page_attributes, the_kernels_never_means_no_huge_pages) {
    bool *ran = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert(survives_in_child(forbid_huge_pages_and_allocate, ran));
    if (!*ran) {
        cr_skip_test("cannot mount");
    }
}
