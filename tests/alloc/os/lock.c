#include "alloc/os/lock.h"
#include "tests/support/support.h"

#include <signal.h>
#include <sys/resource.h>

struct guarded {
    struct lock lock;
    size_t count;
};

static void count_up(size_t index, void *shared) {
    struct guarded *guarded = shared;
    for (size_t i = 0; i < 2000; i++) {
        lock_acquire(&guarded->lock);
        guarded->count++;
        if (i == index) {
            os_sleep(0.0005); /* as a holder that loses its core */
        }
        lock_release(&guarded->lock);
    }
}

Test(lock, excludes_and_wakes_many_more_threads_than_cores) {
    struct guarded guarded = {0};
    run_threads(128, count_up, &guarded);
    assert_size(guarded.count, 128 * 2000);
}

static bool has_sleepers(void *lock) {
    return ((struct lock *)lock)->state == LOCK_HELD_WITH_SLEEPERS;
}

static bool is_taken(void *lock) { return ((struct lock *)lock)->state != LOCK_FREE; }

static size_t times_asleep(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return (size_t)usage.ru_nvcsw;
}

static void wait_or_release(size_t index, void *shared) {
    struct guarded *guarded = shared;
    if (index == 0) {
        CHECK(eventually(is_taken, &guarded->lock));
        size_t before = times_asleep();
        lock_acquire(&guarded->lock);
        guarded->count = times_asleep() - before;
    } else {
        lock_acquire(&guarded->lock);
        CHECK(eventually(has_sleepers, &guarded->lock));
        os_sleep(0.1);
    }
    lock_release(&guarded->lock);
}

Test(lock, a_waiter_sleeps_until_the_release_and_does_not_poll) {
    struct guarded guarded = {0};
    run_threads(2, wait_or_release, &guarded);
    assert_at_most(guarded.count, 5);
}

#ifndef NDEBUG
static void take_both(enum lock_rank first_rank, enum lock_rank second_rank) {
    struct lock first = {.rank = first_rank};
    struct lock second = {.rank = second_rank};
    lock_acquire(&first);
    lock_acquire(&second);
    lock_release(&first);
    cr_assert_not(thread_holds_no_lock());
    lock_release(&second);
}

static void hide_the_message(void) { CHECK(freopen("/dev/null", "we", stderr)); }

#define ABORTS .init = hide_the_message, .signal = SIGABRT

Test(lock, may_be_taken_in_order_and_dropped_in_any) {
    take_both(RANK_PROFILER, RANK_HEAP);
    cr_assert(thread_holds_no_lock());
}

Test(lock, of_the_profiler_may_be_taken_by_a_malloc_under_a_solitary_one) {
    take_both(RANK_SOLITARY, RANK_PROFILER);
    cr_assert(thread_holds_no_lock());
}

Test(lock, against_the_order_aborts, ABORTS) { take_both(RANK_HEAP, RANK_PROFILER); }

Test(lock, of_a_second_heap_aborts, ABORTS) { take_both(RANK_HEAP, RANK_HEAP); }

Test(lock, under_a_solitary_one_aborts, ABORTS) { take_both(RANK_SOLITARY, RANK_HEAP); }

Test(lock, that_is_solitary_aborts_under_another, ABORTS) { take_both(RANK_HEAP, RANK_SOLITARY); }

Test(lock, held_across_a_call_to_an_allocator_aborts, ABORTS) {
    struct lock lock = {.rank = RANK_PROFILER};
    lock_acquire(&lock);
    ta_free(ta_jemalloc(), ta_alloc(ta_jemalloc(), 1, 0));
}
#endif
