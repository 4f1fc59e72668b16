/* ta_realloc on the pool and through each wrapper: in place, by moving pages, and by copying. */
#include "alloc/pool/allocate.h"
#include "tests/support/conformance.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A pattern that depends only on the offset, so it holds wherever the buffer goes. */
static void fill(char *buffer, size_t from, size_t to, size_t seed) {
    for (size_t i = round_up(from, 1024); i < to; i += 1024) {
        buffer[i] = (char)(i / 1024 * 31 + i / MIB + seed);
    }
}

static bool is_filled(const char *buffer, size_t size, size_t seed) {
    for (size_t i = 0; i < size; i += 1024) {
        if (buffer[i] != (char)(i / 1024 * 31 + i / MIB + seed)) {
            return false;
        }
    }
    return true;
}

static char *make_filled(ta_allocator *allocator, size_t size) {
    char *buffer = ta_alloc(allocator, size, 0);
    CHECK(buffer);
    fill(buffer, 0, size, 0);
    return buffer;
}

/* A buffer with another right behind it. */
static char *make_hemmed_in(ta_allocator *allocator, size_t size) {
    ta_free(allocator, ta_alloc(allocator, size + 4 * MIB, 0));
    char *buffer = make_filled(allocator, size);
    CHECK(ta_alloc(allocator, MIB, 0) == buffer + ta_allocated_size(allocator, buffer));
    return buffer;
}

static void *pass_on_allocate(void *upstream, size_t size, size_t alignment, ta_stream stream) {
    return ta_alloc_async(upstream, size, alignment, stream);
}

static void pass_on_free(void *upstream, void *ptr, ta_stream stream) {
    ta_free_async(upstream, ptr, stream);
}

static size_t pass_on_size(void *upstream, const void *ptr) {
    return ta_allocated_size(upstream, ptr);
}

static void *pass_on_resize(void *upstream, void *ptr, size_t size, size_t alignment) {
    return ta_realloc(upstream, ptr, size, alignment);
}

static ta_allocator *custom_over(ta_allocator *upstream) {
    ta_allocator_spec spec = {.struct_size = sizeof spec,
                              .name = "custom",
                              .upstream = upstream,
                              .allocate = pass_on_allocate,
                              .deallocate = pass_on_free,
                              .allocated_size = pass_on_size,
                              .resize = pass_on_resize};
    return wrapped(ta_allocator_new(&spec, upstream), upstream);
}

static ta_allocator *new_pool(void) { return ta_pool_new(ta_jemalloc(), NULL); }

Test(resize, every_layer_grows_and_shrinks_in_place) {
    FILE *out = fopen("/dev/null", "w");
    ta_allocator *pool = new_pool();
    ta_allocator *logged = wrapped(ta_logged_new(pool, out), pool);
    ta_allocator *stacks[] = {new_pool(), profiled_over(new_pool()),
                              profiled_over(limit_over(tracker_over(logged))),
                              tracker_over(custom_over(new_pool()))};
    for (size_t i = 0; i < COUNT(stacks); i++) {
        char *buffer = make_filled(stacks[i], 300 * KIB);
        static const size_t sizes[] = {301 * KIB, MIB, 10 * KIB, 400 * KIB};
        for (size_t k = 0; k < COUNT(sizes); k++) {
            cr_assert_eq(ta_realloc(stacks[i], buffer, sizes[k], 0), buffer);
            cr_assert(i == 0 || ta_requested_size(stacks[i], buffer) == sizes[k]);
            assert_at_most(sizes[k], ta_allocated_size(stacks[i], buffer));
            assert_size(stats_of(stacks[i]).live_bytes, uncached_span_size(sizes[k]));
        }
        cr_assert(is_filled(buffer, 10 * KIB, 0));
        ta_free(stacks[i], buffer);
        ta_release(stacks[i]);
    }
    (void)fclose(out);
}

Test(resize, counts_as_a_free_and_then_an_allocation) {
    ta_allocator *limit = ta_limit_new(ta_host(), 3 * MIB, NULL, NULL);
    ta_tracker *tracker = ta_tracker_new(limit);
    ta_allocator *allocator = ta_tracker_allocator(tracker);
    char *buffer = ta_realloc(allocator, make_filled(allocator, 2 * MIB), 3 * MIB, 0);
    cr_assert(buffer, "%s", ta_error_message());
    cr_assert_null(ta_realloc(allocator, buffer, 3 * MIB + 1, 0));
    assert_error(TA_ERROR_OUT_OF_MEMORY, "the limit is 3.0 MiB");
    buffer = ta_realloc(allocator, buffer, MIB, 0);
    size_t used = 0;
    cr_assert(ta_limit_used(limit, &used) == TA_OK && used == MIB && is_filled(buffer, MIB, 0));
    ta_usage usage = ta_tracker_finish(tracker).requested;
    cr_assert(usage.total == 6 * MIB && usage.peak == 3 * MIB && usage.live == MIB);
    ta_free(allocator, buffer);
    ta_release(limit);
}

Test(resize, an_alignment_that_the_buffer_lacks_moves_it) {
    ta_alloc(ta_host(), 300 * KIB + 64, 0);
    char *buffer = ta_realloc(ta_host(), make_filled(ta_host(), 20 * MIB), 21 * MIB, 4 * MIB);
    cr_assert((uintptr_t)buffer % (4 * MIB) == 0 && is_filled(buffer, 20 * MIB, 0));
}

Test(resize, buffers_that_grow_in_turn_seldom_change_place) {
    char *buffers[2] = {0};
    size_t passed_on = 0;
    for (size_t size = 4 * KIB; size <= 24 * MIB; size += 4 * KIB) {
        for (size_t i = 0; i < 2; i++) {
            char *grown = ta_realloc(ta_host(), buffers[i], size, 0);
            CHECK(grown);
            passed_on += grown != buffers[i] ? size : 0;
            fill(buffers[i] = grown, size - 4 * KIB, size, i);
        }
    }
    cr_assert(is_filled(buffers[0], 24 * MIB, 0) && is_filled(buffers[1], 24 * MIB, 1));
    assert_at_most(passed_on, 10 * 48 * MIB);
    check_pool(ta_host());
}

Test(resize, a_buffer_that_grows_in_small_steps_leaves_nothing_behind, .disabled = SANITIZED) {
    size_t before = resident_bytes();
    char *buffer = NULL;
    for (size_t size = KIB; size <= 10 * MIB; size += KIB) {
        buffer = ta_realloc(ta_host(), buffer, size, 0);
        fill(buffer, size - KIB, size, 0);
    }
    assert_at_most(resident_bytes(), before + 11 * MIB);
}

Test(resize, a_large_buffer_that_is_hemmed_in_takes_its_pages_along, .disabled = SANITIZED) {
    char *buffer = make_hemmed_in(ta_host(), 200 * MIB);
    size_t peak = proc_field("/proc/self/status", "VmHWM") * KIB;
    char *grown = ta_realloc(ta_host(), buffer, 210 * MIB, 0);
    cr_assert(grown != buffer && is_filled(grown, 200 * MIB, 0));
    if (((struct pool *)ta_host())->heap.regions.can_move) {
        assert_at_most(proc_field("/proc/self/status", "VmHWM") * KIB, peak + 8 * MIB);
    }
    assert_at_most(stats_of(ta_host()).live_bytes, 212 * MIB);
    check_pool(ta_host());
}

Test(resize, and_needs_no_address_space_for_a_second_copy, .disabled = SANITIZED) {
    char *buffer = make_hemmed_in(ta_host(), 200 * MIB);
    if (!((struct pool *)ta_host())->heap.regions.can_move) {
        cr_skip_test("this kernel cannot move pages");
    }
    limit_address_space(30 * MIB);
    char *grown = ta_realloc(ta_host(), buffer, 210 * MIB, 0);
    CHECK(grown && is_filled(grown, 200 * MIB, 0));
    CHECK(!ta_realloc(ta_host(), grown, 300 * MIB, 0) && is_filled(grown, 200 * MIB, 0));
    check_pool(ta_host());
}

Test(resize, is_a_copy_where_pages_cannot_be_moved) {
    char *buffer = make_hemmed_in(ta_host(), 20 * MIB);
    refuse_system_call(SYS_mremap);
    cr_assert(is_filled(ta_realloc(ta_host(), buffer, 30 * MIB, 0), 20 * MIB, 0));
    check_pool(ta_host());
}

static void resize_at_random(size_t index, void *allocator) {
    struct {
        char *ptr;
        size_t size;
    } slots[12] = {0};
    uint64_t seed = index;
    for (size_t i = 0; i < rounds(1500, 100000); i++) {
        size_t slot = next_random(&seed) % COUNT(slots);
        size_t old_size = slots[slot].size;
        size_t size = random_size(&seed, i % 16 ? 2 * MIB : 40 * MIB);
        size = next_random(&seed) % 2 && old_size < 20 * MIB ? old_size + size / 4 + 1 : size;
        char *ptr = ta_realloc(allocator, slots[slot].ptr, size, i % 50 ? 0 : 4096);
        CHECK(ptr && is_filled(ptr, min_size(old_size, size), slot));
        CHECK(ta_requested_size(allocator, ptr) == size &&
              ta_allocated_size(allocator, ptr) >= size);
        fill(ptr, old_size, size, slot);
        slots[slot].ptr = ptr;
        slots[slot].size = size;
        if (i % 25 == 0) {
            check_pool(ta_host());
        }
        if (i % 400 == 0) {
            ta_trim(allocator);
        }
    }
    for (size_t slot = 0; slot < COUNT(slots); slot++) {
        ta_free(allocator, slots[slot].ptr);
    }
}

Test(resize, keeps_contents_and_counts_on_several_threads) {
    ta_allocator *stacks[] = {profiled_over(ta_host()), tracker_over(limit_over(ta_host()))};
    for (size_t i = 0; i < COUNT(stacks); i++) {
        run_threads(2, resize_at_random, stacks[i]);
        assert_size(stats_of(ta_host()).live_bytes, 0);
        ta_release(stacks[i]);
    }
}

/* An upstream whose resize waits, so that a test can act while a wrapper above is in mid-resize. */
struct paused_resize {
    ta_tracker *tracker;
    ta_allocator *wrapper;
    void *buffers[2];
    pthread_barrier_t barrier;
    pid_t parent;
};

static void *allocate_from_host(void *unused, size_t size, size_t alignment, ta_stream stream) {
    (void)unused, (void)stream;
    return ta_alloc(ta_host(), size, alignment);
}

static void free_to_host(void *unused, void *ptr, ta_stream stream) {
    (void)unused, (void)stream;
    ta_free(ta_host(), ptr);
}

static void *resize_after_a_pause(void *shared, void *ptr, size_t size, size_t alignment) {
    struct paused_resize *paused = shared;
    if (getpid() == paused->parent) {
        pthread_barrier_wait(&paused->barrier);
        pthread_barrier_wait(&paused->barrier);
    }
    return ta_realloc(ta_host(), ptr, size, alignment);
}

static void *resize_own_buffer(void *shared) {
    struct paused_resize *paused = shared;
    size_t index = getpid() != paused->parent;
    return ta_realloc(paused->wrapper, paused->buffers[index], 3 * MIB, 0);
}

/* The new thread gets the stack of the one that did not survive the fork. */
static void resize_on_a_new_thread(void *shared) {
    struct paused_resize *paused = shared;
    pthread_t thread;
    void *resized = NULL;
    CHECK(pthread_create(&thread, NULL, resize_own_buffer, paused) == 0);
    CHECK(pthread_join(thread, &resized) == 0 && is_filled(resized, 2 * MIB, 0));
    ta_free(paused->wrapper, resized);
    /* Only the buffer whose resize never finished is left. */
    CHECK(ta_tracker_finish(paused->tracker).requested.live == MIB);
}

Test(resize, works_in_a_child_that_was_forked_during_another, .disabled = SANITIZED) {
    struct paused_resize paused = {.parent = getpid()};
    ta_allocator_spec spec = {sizeof spec, "paused", .allocate = allocate_from_host,
                              .deallocate = free_to_host, .resize = resize_after_a_pause};
    ta_allocator *base = ta_allocator_new(&spec, &paused);
    ta_tracker *tracker = ta_tracker_new(base);
    paused.wrapper = ta_tracker_allocator(tracker);
    paused.buffers[0] = make_filled(paused.wrapper, MIB);
    paused.buffers[1] = make_filled(paused.wrapper, 2 * MIB);
    paused.tracker = tracker;
    pthread_barrier_init(&paused.barrier, NULL, 2);

    pthread_t thread;
    void *resized = NULL;
    CHECK(pthread_create(&thread, NULL, resize_own_buffer, &paused) == 0);
    pthread_barrier_wait(&paused.barrier);
    cr_assert(survives_in_child(resize_on_a_new_thread, &paused));
    pthread_barrier_wait(&paused.barrier);
    CHECK(pthread_join(thread, &resized) == 0 && is_filled(resized, MIB, 0));
    assert_size(ta_tracker_finish(tracker).requested.live, 5 * MIB);
    ta_release(base);
}
