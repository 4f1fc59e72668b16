#include "alloc/os/lock.h"
#include "tests/support/support.h"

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

static size_t times_asleep(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return (size_t)usage.ru_nvcsw;
}

static void wait_or_release(size_t index, void *shared) {
    struct guarded *guarded = shared;
    if (index == 0) {
        size_t before = times_asleep();
        lock_acquire(&guarded->lock);
        guarded->count = times_asleep() - before;
    } else {
        CHECK(eventually(has_sleepers, &guarded->lock));
        os_sleep(0.1);
    }
    lock_release(&guarded->lock);
}

Test(lock, a_waiter_sleeps_until_the_release_and_does_not_poll) {
    struct guarded guarded = {0};
    lock_acquire(&guarded.lock);
    run_threads(2, wait_or_release, &guarded);
    assert_at_most(guarded.count, 5);
}
