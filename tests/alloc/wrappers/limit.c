#include "alloc/os/os.h"
#include "tests/support/conformance.h"

#include <semaphore.h>

static size_t used(ta_allocator *limit) {
    size_t bytes = 0;
    CHECK(ta_limit_used(limit, &bytes) == TA_OK);
    return bytes;
}

Test(limit, is_exact_to_the_byte_and_says_what_stood_in_the_way) {
    ta_allocator *limit = ta_limit_new(ta_host(), 5000, NULL, NULL);
    void *first = alloc_stamped(limit, 3001);
    cr_assert_null(ta_alloc(limit, 2000, 0));
    assert_error(TA_ERROR_OUT_OF_MEMORY,
                 "(2000 bytes): the limit is 4.9 KiB (5000 bytes) and 2.9 KiB (3001 bytes) is in");
    cr_assert_null(ta_realloc(limit, first, 2000, 0));
    void *second = ta_calloc(limit, 1999, 1, 0);
    assert_size(used(limit), 5000);
    free_stamped(limit, first, 3001);
    ta_free(limit, first);
    assert_error(TA_ERROR_INVALID_ARGUMENT, "not a live buffer");
    ta_free(limit, second);
    assert_size(used(limit), 0);
    ta_release(limit);
}

Test(limit, can_be_changed_through_the_wrappers_over_it) {
    ta_allocator *stack = profiled_over(limit_over(ta_host()));
    void *buffer = alloc_stamped(stack, MIB);
    cr_assert_eq(ta_limit_set(stack, 10), TA_OK);
    cr_assert_null(ta_alloc(stack, 1, 0));
    free_stamped(stack, buffer, MIB);
    ta_free(stack, alloc_stamped(stack, 10));
    cr_assert(ta_limit_used(stack, NULL) && ta_limit_set(NULL, 1) && ta_limit_set(ta_host(), 1));
    assert_error(TA_ERROR_UNSUPPORTED, "neither a limit nor over one");
    cr_assert_null(ta_limit_new(NULL, 1, NULL, NULL));
    ta_release(stack);
}

struct spare {
    ta_allocator *limit;
    void *buffers[3];
    size_t count;
    size_t calls;
    size_t missing[20];
};

/* Frees one buffer if it has any, and always asks for another try. */
static bool free_one(void *context, size_t missing_bytes) {
    struct spare *spare = context;
    spare->missing[spare->calls++] = missing_bytes;
    CHECK(!ta_alloc(spare->limit, 1000, 0)); /* which must not call back again */
    if (spare->count > 0) {
        ta_free(spare->limit, spare->buffers[--spare->count]);
    }
    return true;
}

Test(limit, its_callback_may_free_and_retry_but_not_forever) {
    struct spare spare = {0};
    ta_allocator *limit = spare.limit = ta_limit_new(ta_host(), 1000, free_one, &spare);
    while (spare.count < COUNT(spare.buffers)) {
        spare.buffers[spare.count++] = alloc_stamped(limit, 300);
    }
    cr_assert_null(ta_alloc(limit, 1001, 0));
    assert_size(spare.calls, 0);
    void *buffer = alloc_stamped(limit, 650);
    cr_assert(spare.calls == 2 && spare.missing[0] == 550 && spare.missing[1] == 250);
    cr_assert_null(ta_alloc(limit, 400, 0));
    assert_error(TA_ERROR_OUT_OF_MEMORY, "(650 bytes) is in use");
    assert_size(spare.calls, 2 + 16);
    ta_free(limit, buffer);
    ta_release(limit);
}

static bool decline(void *calls, size_t missing_bytes) {
    *(size_t *)calls += missing_bytes;
    return false;
}

Test(limit, its_callback_may_decline_and_is_not_asked_about_the_upstreams_refusal) {
    size_t missing = 0;
    struct user_base base = {.limit = 800};
    ta_allocator *upstream = user_base_new(&base);
    ta_allocator *limit = wrapped(ta_limit_new(upstream, 1000, decline, &missing), upstream);
    cr_assert_null(ta_alloc(limit, 900, 0));
    assert_error(TA_ERROR_OUT_OF_MEMORY, "'user base' refused");
    void *buffer = alloc_stamped(limit, 700);
    cr_assert_null(ta_alloc(limit, 307, 0));
    assert_size(missing, 7);
    ta_free(limit, buffer);
    ta_release(limit);
}

enum { THREADS = 4, SHARE = 1000 };

static void take_own_share(size_t index, void *limit) {
    (void)index;
    for (size_t i = 0; i < 20000; i++) {
        free_stamped(limit, alloc_stamped(limit, SHARE), SHARE);
    }
}

static void take_what_fits(size_t index, void *limit) {
    uint64_t seed = index << 32;
    for (size_t i = 0; i < 20000; i++) {
        ta_free(limit, ta_alloc(limit, 1 + next_random(&seed) % (THREADS * SHARE), 0));
    }
}

Test(limit, among_threads_refuses_nothing_that_fits_and_is_never_passed) {
    ta_tracker *below = ta_tracker_new(ta_host());
    ta_allocator *limit = ta_limit_new(ta_tracker_allocator(below), THREADS * SHARE, NULL, NULL);
    run_threads(THREADS, take_own_share, limit);
    run_threads(THREADS, take_what_fits, limit);
    assert_size(used(limit), 0);
    ta_release(limit);
    assert_at_most(ta_tracker_finish(below).requested.peak, THREADS * SHARE);
}

/* An upstream that stalls in its first request, and then refuses it. */
struct stall {
    ta_allocator *limit;
    sem_t entered, resume;
    atomic_bool has_stalled;
};

static void *stall_once(void *context, size_t size, size_t alignment, ta_stream stream) {
    struct stall *stall = context;
    if (atomic_exchange(&stall->has_stalled, true)) {
        return ta_alloc_async(ta_host(), size, alignment, stream);
    }
    sem_post(&stall->entered);
    sem_wait(&stall->resume);
    return NULL;
}

static void free_to_host(void *context, void *ptr, ta_stream stream) {
    (void)context;
    ta_free_async(ta_host(), ptr, stream);
}

static void take_all(void *limit) { ta_free(limit, alloc_stamped(limit, 1000)); }

static void compete(size_t index, void *shared) {
    struct stall *stall = shared;
    if (index == 0) {
        CHECK(!ta_alloc(stall->limit, 1000, 0));
        return;
    }
    sem_wait(&stall->entered);
    if (index == 1) {
        sem_post(&stall->entered);
        take_all(stall->limit);
    } else {
        sem_post(&stall->entered);
        CHECK(SANITIZED || survives_in_child(take_all, stall->limit));
        os_sleep(0.02);
        sem_post(&stall->resume);
    }
}

Test(limit, a_request_that_the_upstream_refuses_costs_no_other_thread_or_child_its_room) {
    struct stall stall = {0};
    sem_init(&stall.entered, 0, 0);
    sem_init(&stall.resume, 0, 0);
    ta_allocator_spec spec = {.struct_size = sizeof spec,
                              .name = "stall",
                              .allocate = stall_once,
                              .deallocate = free_to_host};
    ta_allocator *upstream = ta_allocator_new(&spec, &stall);
    stall.limit = wrapped(ta_limit_new(upstream, 1000, NULL, NULL), upstream);
    run_threads(3, compete, &stall);
    assert_size(used(stall.limit), 0);
    ta_release(stall.limit);
}

/* Two tenants' limits over a full one, whose callback asks each for a buffer from the other's. */
struct tenants {
    ta_allocator *limits[2];
    pthread_barrier_t both_in_transit;
};

static _Thread_local size_t own_tenant;

static bool borrow_from_the_other(void *context, size_t missing_bytes) {
    (void)missing_bytes;
    struct tenants *tenants = context;
    pthread_barrier_wait(&tenants->both_in_transit);
    CHECK(!ta_alloc(tenants->limits[1 - own_tenant], 1, 0));
    return false;
}

static void request_as_tenant(size_t index, void *tenants) {
    own_tenant = index;
    CHECK(!ta_alloc(((struct tenants *)tenants)->limits[index], 1000, 0));
}

Test(limit, callbacks_that_use_each_others_limits_do_not_deadlock, .timeout = 20) {
    struct tenants tenants;
    pthread_barrier_init(&tenants.both_in_transit, NULL, 2);
    ta_allocator *whole = ta_limit_new(ta_host(), 1000, borrow_from_the_other, &tenants);
    void *all = ta_alloc(whole, 1000, 0);
    for (size_t i = 0; i < 2; i++) {
        tenants.limits[i] = ta_limit_new(whole, 1000, NULL, NULL);
    }
    run_threads(2, request_as_tenant, &tenants);
    ta_release(tenants.limits[0]);
    ta_release(tenants.limits[1]);
    ta_free(whole, all);
    ta_release(whole);
}
