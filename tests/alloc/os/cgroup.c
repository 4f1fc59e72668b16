/* A cgroup's limit, on files that stand for the kernel's. tests/numa_guest has the real thing. */
#include "alloc/os/cgroup.h"
#include "alloc/pool/decay.h"
#include "tests/support/support.h"

#include <ftw.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

static char root[256];

static void make_root(void) {
    const char *folder = getenv("TMPDIR");
    (void)snprintf(root, sizeof root, "%s/tensalloc-XXXXXX", folder ? folder : "/tmp");
    cgroup_filesystem = mkdtemp(root);
    CHECK(cgroup_filesystem);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static void remove_root(void) { nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

TestSuite(cgroup, .init = make_root, .fini = remove_root);

/* Replaces the file in one step, since the decay thread may be reading it. */
__attribute__((format(printf, 2, 3))) static void put(const char *name, const char *format, ...) {
    char path[512];
    char draft[512];
    (void)snprintf(path, sizeof path, "%s/%s", root, name);
    (void)snprintf(draft, sizeof draft, "%s/draft", root);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(draft, "w");
    CHECK(file);
    va_list arguments;
    va_start(arguments, format);
    (void)vfprintf(file, format, arguments);
    va_end(arguments);
    CHECK(fclose(file) == 0 && rename(draft, path) == 0);
}

#define FAR (64 * GIB)

/* So much growth forces a reading if the last one found a limit. */
static size_t room_in_mebibytes(void) {
    size_t excess = cgroup_excess(FAR);
    return cgroup_is_limited() ? (FAR - excess) / MIB : SIZE_MAX;
}

static void join_v2(const char *path) {
    put("proc/self/cgroup", "0::%s\n", path);
    put("proc/self/mountinfo",
        "20 1 0:1 / / rw - overlay overlay rw,lowerdir=%9000s - cgroup2 none rw\n"
        "21 20 0:2 / /cg rw shared:9 - cgroup2 cgroup2 rw\n",
        "0 0 0 / /wrong rw");
}

Test(cgroup, v2_counts_the_tightest_ancestor_and_not_what_the_kernel_can_drop) {
    join_v2("/pod/job");
    put("cg/pod/job/memory.max", "%zu\n", 800 * MIB);
    put("cg/pod/job/memory.high", "max\n");
    put("cg/pod/job/memory.current", "%zu\n", 790 * MIB);
    put("cg/pod/job/memory.stat",
        "file %zu\nactive_file %zu\ninactive_file %zu\nslab_reclaimable %zu\n", 600 * MIB,
        100 * MIB, 200 * MIB, 10 * MIB);
    assert_size(room_in_mebibytes(), 700 - 480);
    put("cg/pod/job/memory.high", "%zu\n", 640 * MIB);
    assert_size(room_in_mebibytes(), 560 - 480);
    put("cg/memory.max", "%zu\n", 960 * MIB);
    put("cg/memory.current", "%zu\n", 830 * MIB);
    assert_size(room_in_mebibytes(), 840 - 830);
    put("cg/memory.current", "%zu\n", 900 * MIB);
    assert_size(cgroup_excess(MIB), 61 * MIB);
    join_v2("/");
    assert_size(cgroup_excess(0), 60 * MIB);
}

Test(cgroup, v1_is_found_under_a_containers_mount_and_knows_hidden_ancestors) {
    put("proc/self/cgroup", "5:cpu:/other\n4:blkio,memory:/docker/a\\x2db/job\n0::/\n");
    put("proc/self/mountinfo",
        "1 0 0:1 / /unified rw - cgroup2 cgroup2 rw\n"
        "2 0 0:2 / /cpu rw - cgroup cgroup rw,cpu\n"
        "3 0 0:3 /docker/a /near rw - cgroup cgroup rw,blkio,memory\n"
        "4 0 0:3 /docker/a\\134x2db /c\\040g rw - cgroup cgroup rw,memory\n");
    put("unified/memory.max", "1\n");
    put("memory.limit_in_bytes", "1\n");
    put("c g/job/memory.limit_in_bytes", "9223372036854771712\n");
    put("c g/job/memory.usage_in_bytes", "%zu\n", 300 * MIB);
    put("c g/job/memory.stat",
        "inactive_file 1\nhierarchical_memory_limit %zu\ntotal_inactive_file %zu\n", 800 * MIB,
        100 * MIB);
    assert_size(room_in_mebibytes(), 700 - 200);
    put("c g/memory.limit_in_bytes", "%zu\n", 880 * MIB);
    put("c g/memory.usage_in_bytes", "%zu\n", 700 * MIB);
    assert_size(room_in_mebibytes(), 770 - 700);
}

static void expect_no_limit(void *unused) {
    (void)unused;
    CHECK(room_in_mebibytes() == SIZE_MAX);
}

Test(cgroup, files_that_are_missing_or_make_no_sense_mean_no_limit) {
    static const char *const names[] = {"proc/self/cgroup", "proc/self/mountinfo", "cg/memory.max"};
    static const char *const texts[] = {
        "", "\n", "max\n", "-5\n", "::\n:\n - \n", "x x x x x x - \n", "99999999999999999999999\n"};
    for (size_t i = 0; i < COUNT(names) * COUNT(texts); i++) {
        join_v2("/");
        put("cg/memory.max", "%s", i % COUNT(names) == 0 ? "max\n" : "1000\n");
        put(names[i % COUNT(names)], "%s", texts[i / COUNT(names)]);
        cr_assert(survives_in_child(expect_no_limit, NULL), "case %zu", i);
    }
}

static ta_allocator *pool_in_a_gibibyte(double decay_seconds) {
    join_v2("/");
    put("cg/memory.max", "%zu\n", GIB);
    put("cg/memory.current", "0\n");
    ta_pool_options options = {sizeof options, decay_seconds, SIZE_MAX, TA_HUGE_PAGES_ON};
    return ta_pool_new(ta_jemalloc(), &options);
}

static bool has_nothing_idle(void *pool) { return stats_of(pool).idle_bytes == 0; }

static bool is_unwatched(void *pool) { return !((struct pool *)pool)->watched; }

static void give_way_to_others(double decay_seconds) {
    ta_allocator *pool = pool_in_a_gibibyte(decay_seconds);
    ta_free(pool, alloc_stamped(pool, 200 * MIB));
    ta_free(pool, alloc_stamped(pool, 100));
    put("cg/memory.current", "%zu\n", 890 * MIB);
    /* Two ticks, after which a pool with no limit would have been left alone. */
    for (int tick = 1; tick <= 2; tick++) {
        pool_decay((struct pool *)pool, os_now() + 2 * tick);
    }
    os_sleep(0.05);
    assert_at_most(200 * MIB, stats_of(pool).idle_bytes);
    put("cg/memory.current", "%zu\n", 1000 * MIB);
    cr_assert(eventually(has_nothing_idle, pool));
    if (!isfinite(decay_seconds)) {
        pool_decay((struct pool *)pool, os_now() + 6);
        cr_assert(eventually(is_unwatched, pool));
    }
    ta_release(pool);
}

Test(cgroup, idle_memory_goes_back_unasked_when_others_fill_it) { give_way_to_others(86400); }
Test(cgroup, even_if_it_is_never_to_decay) { give_way_to_others(INFINITY); }

Test(cgroup, a_pool_that_grows_first_gives_back_what_would_not_fit) {
    ta_allocator *pool = pool_in_a_gibibyte(86400);
    ta_alloc(pool, 600 * MIB, 0);
    void *holes[30];
    for (size_t i = 0; i < COUNT(holes); i++) {
        holes[i] = alloc_stamped(pool, MIB);
        ta_alloc(pool, MIB, 0);
    }
    for (size_t i = 0; i < COUNT(holes); i++) {
        ta_free(pool, holes[i]);
    }
    put("cg/memory.current", "%zu\n", 806 * MIB);
    assert_size(room_in_mebibytes(), 90);
    cr_assert(ta_alloc(pool, 100 * MIB, 0));
    size_t idle = stats_of(pool).idle_bytes;
    cr_assert(idle > 15 * MIB && idle < 23 * MIB, "%zu is idle", idle);
    check_pool(pool);
    ta_release(pool);
}
