/* One program on each stack of layers, with each of its calls to the system or the user's base
 * failing in turn: once, which a retry may hide, and then until the program notices. */
#include "alloc/os/os.h"
#include "tests/faults/inject.h"
#include "tests/support/conformance.h"
#include "tests/support/machines.h"

#include <math.h>
#include <sys/mman.h>

/* Makes a layer over `upstream`, which is NULL for the first. */
typedef ta_allocator *(*layer_maker)(ta_allocator *upstream);
enum { MAX_LAYERS = 4, BUFFERS = 24, MARK_STRIDE = 1 << 19 };

/* Shared with the child that runs the program. */
struct fault_run {
    layer_maker layers[MAX_LAYERS];
    size_t large; /* the scale of its large buffers */
    size_t position;
    bool lasting;
    bool struck;
    size_t refusals;
    size_t failed_moves;
};

/* The child's own. */
static struct fault_run *run;
static ta_allocator *top;
static ta_tracker *tracker;
static ta_allocator *limit;
static struct user_base base = {.knows_sizes = true};
static struct {
    char *ptr;
    size_t size;
} buffers[BUFFERS];
static size_t total_bytes;

static void check_counters(void) {
    size_t requested = 0;
    size_t allocated = 0;
    for (size_t i = 0; i < BUFFERS; i++) {
        requested += buffers[i].size;
        allocated += ta_allocated_size(top, buffers[i].ptr);
        for (size_t at = 0; at < buffers[i].size; at += MARK_STRIDE) {
            CHECK(buffers[i].ptr[at] == (char)(i + 1));
        }
    }
    if (ta_allocator_can(top, TA_CAN_TELL_STATS)) {
        CHECK(stats_of(top).live_bytes == allocated);
    } else {
        CHECK(base.live_bytes == allocated);
    }
    ta_usage usage = ta_tracker_sizes(tracker).requested;
    CHECK(!tracker || (usage.live == requested && usage.total == total_bytes));
    size_t used = 0;
    CHECK(!limit || (ta_limit_used(limit, &used) == TA_OK && used == requested));
}

/* After which the same call has to work. */
static void expect_clean_refusal(void) {
    CHECK(fault_has_struck() && ta_error_code() == TA_ERROR_OUT_OF_MEMORY && ta_error_message()[0]);
    run->refusals++;
    fault_heal();
}

/* Not the large ones, whose pages would take most of the time. */
static bool is_zeroed(size_t i) { return i % 2 == 1 && i < 20; }

static void *request(size_t i, size_t size) {
    ta_set_error(TA_OK, "%s", "");
    return buffers[i].ptr ? ta_realloc(top, buffers[i].ptr, size, 0)
           : is_zeroed(i) ? ta_calloc(top, size, 1, 0)
                          : ta_alloc(top, size, i % 3 ? 0 : 8192);
}

static void resize(size_t i, size_t size) {
    char *ptr = request(i, size);
    if (!ptr) {
        expect_clean_refusal();
        check_counters();
        ptr = request(i, size);
    }
    CHECK(ptr && (buffers[i].ptr || !is_zeroed(i) || (ptr[0] == 0 && ptr[size / 2] == 0)));
    for (size_t at = round_up(buffers[i].size, MARK_STRIDE); at < size; at += MARK_STRIDE) {
        ptr[at] = (char)(i + 1);
    }
    ptr[size / 2] = (char)(i + 1);
    buffers[i].ptr = ptr;
    buffers[i].size = size;
    total_bytes += size;
    check_counters();
}

static void drop(size_t i) {
    ta_free(top, buffers[i].ptr);
    buffers[i].ptr = NULL;
    buffers[i].size = 0;
    check_counters();
}

static void build_layers(void) {
    for (size_t i = 0; i < MAX_LAYERS && run->layers[i]; i++) {
        ta_set_error(TA_OK, "%s", "");
        ta_allocator *layer = run->layers[i](top);
        if (!layer) {
            expect_clean_refusal();
            layer = run->layers[i](top);
        }
        CHECK(layer);
        top = wrapped(layer, top);
    }
}

static void run_program(void *shared) {
    run = shared;
    long outstanding = fault_outstanding();
    fault_plan(run->position, run->lasting);
    build_layers();
    for (size_t i = 0; i < BUFFERS; i++) {
        resize(i, i < 20 ? 40U << i % 14 : run->large);
    }
    resize(3, 9000);
    /* Holes that are too small for what follows, so that a pool moves their pages. */
    drop(20);
    drop(22);
    resize(20, 3 * run->large);
    /* And a buffer that cannot grow where it is. */
    resize(21, 2 * run->large);
    resize(23, run->large / 2);
    ta_trim(top);
    for (size_t i = 0; i < BUFFERS; i++) {
        drop(i);
    }
    bool is_immortal = strcmp(ta_allocator_name(top), "host") == 0;
    run->struck = fault_has_struck();
    fault_plan(SIZE_MAX, false);
    ta_trim(top);
    ta_release(top);
    CHECK(base.live_bytes == 0);
    run->failed_moves += fault_has_failed_a_move();
    if (!fault_has_failed_a_move()) {
        CHECK(stats_of(ta_jemalloc()).live_bytes == 0);
        CHECK(is_immortal || fault_outstanding() == outstanding);
    }
}

/* Returns how many runs had a page move fail. */
static size_t fail_each_call(struct fault_run plan, size_t fewest_calls) {
    struct fault_run *shared =
        mmap(NULL, sizeof plan, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(shared, MAP_FAILED);
    *shared = plan;
    size_t stride = fault_stride(7);
    for (size_t lasting = 0; lasting < 2; lasting++) {
        shared->lasting = lasting;
        shared->struck = true;
        for (shared->position = 0; shared->struck; shared->position += stride) {
            if (!survives_in_child(run_program, shared)) {
                cr_assert_fail("failing call %zu%s", shared->position, lasting ? " and on" : "");
            }
        }
    }
    cr_log_info("%zu calls, %zu refusals", shared->position, shared->refusals);
    cr_assert(shared->position >= fewest_calls && shared->refusals > 0);
    return shared->failed_moves;
}

/* ---- The layers ---- */

/* Small pages keep the program quick. TSan lets no forked child start the decay thread. */
static const ta_pool_options options = {sizeof options, SANITIZED ? INFINITY : 5, SIZE_MAX,
                                        TA_HUGE_PAGES_OFF};

static ta_allocator *user_base(ta_allocator *none) {
    (void)none;
    return user_base_new(&base);
}

static ta_allocator *jemalloc(ta_allocator *none) {
    (void)none;
    return ta_jemalloc();
}

static ta_allocator *host(ta_allocator *none) {
    (void)none;
    return ta_pool_set_options(ta_host(), &options) ? NULL : ta_host();
}

static ta_allocator *numa_local(ta_allocator *none) {
    (void)none;
    return ta_numa_new("local", &options);
}

static ta_allocator *pool(ta_allocator *upstream) { return ta_pool_new(upstream, &options); }
static ta_allocator *marked_pool(ta_allocator *upstream) { return marked(pool(upstream)); }

static ta_allocator *tracked(ta_allocator *upstream) {
    tracker = ta_tracker_new(upstream);
    return ta_tracker_allocator(tracker);
}

static ta_allocator *limited(ta_allocator *upstream) {
    return limit = ta_limit_new(upstream, GIB, NULL, NULL);
}

static ta_allocator *guarded(ta_allocator *upstream) { return ta_guard_new(upstream, NULL); }

#define STACK(large_size, ...) ((struct fault_run){.layers = {__VA_ARGS__}, .large = (large_size)})

Test(faults, in_jemalloc) { fail_each_call(STACK(5 * MIB, jemalloc), 8); }
Test(faults, in_the_host_pool_as_it_starts) { fail_each_call(STACK(5 * MIB, host), 50); }
Test(faults, in_a_pool_over_jemalloc) {
    size_t failed_moves = fail_each_call(STACK(9 * MIB, jemalloc, pool), 50);
    cr_assert(failed_moves > 0 || SANITIZED || !os_can_move_pages());
}

Test(faults, in_a_marked_pool_over_a_users_base) {
    fail_each_call(STACK(7 * MIB, user_base, marked_pool), 50);
}

Test(faults, in_a_tracker_and_a_limit) {
    fail_each_call(STACK(9000, user_base, limited, tracked), 30);
}

Test(faults, in_a_guard_under_a_limit) {
    fail_each_call(STACK(9000, jemalloc, guarded, limited), 30);
}

Test(faults, in_a_profiled_pool) {
    fail_each_call(STACK(9 * MIB, jemalloc, pool, ta_profiled_new), 50);
}

Test(faults, in_numa_pools) {
    require_binding();
    fail_each_call(STACK(9 * MIB, numa_local), 50);
}

static void count_fault(void *count, const ta_fault *fault) {
    (void)fault;
    ++*(size_t *)count;
}

Test(faults, a_guards_check_with_no_room_loses_no_finding) {
    size_t count = 0;
    ta_guard_options guard_options = {sizeof guard_options, 0, count_fault, &count};
    ta_allocator *guard = ta_guard_new(ta_host(), &guard_options);
    char *overrun[3];
    for (size_t i = 0; i < COUNT(overrun); i++) {
        overrun[i] = memset(ta_alloc(guard, 10, 0), 0, 11);
    }
    fault_plan(1, false);
    ta_error error = ta_guard_check(guard);
    cr_assert(error == TA_ERROR_OUT_OF_MEMORY && count == 1);
    cr_assert(ta_guard_check(guard) == TA_ERROR_INVALID_STATE && count == 3);
    for (size_t i = 0; i < COUNT(overrun); i++) {
        ta_free(guard, overrun[i]);
    }
    ta_release(guard);
}
