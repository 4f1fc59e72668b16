/* Custom wrappers that forward their upstream's pointers, and the getters. */
#include "tests/support/conformance.h"

/* A byte counter, written as a user would write it. */
struct counter {
    ta_allocator *upstream;
    atomic_size_t live_bytes;
    atomic_size_t allocations;
    atomic_size_t frees;
};

static void *count_allocate(void *context, size_t size, size_t alignment, ta_stream stream) {
    struct counter *counter = context;
    void *ptr = ta_alloc_async(counter->upstream, size, alignment, stream);
    counter->live_bytes += ta_allocated_size(counter->upstream, ptr);
    counter->allocations += ptr != NULL;
    return ptr;
}

static void count_deallocate(void *context, void *ptr, ta_stream stream) {
    struct counter *counter = context;
    counter->live_bytes -= ta_allocated_size(counter->upstream, ptr);
    counter->frees++;
    ta_free_async(counter->upstream, ptr, stream);
}

static void *count_resize(void *context, void *ptr, size_t size, size_t alignment) {
    struct counter *counter = context;
    size_t before = ta_allocated_size(counter->upstream, ptr);
    void *resized = ta_realloc(counter->upstream, ptr, size, alignment);
    counter->live_bytes += resized ? ta_allocated_size(counter->upstream, resized) - before : 0;
    return resized;
}

static void expect_balance(void *context) {
    const struct counter *counter = context;
    CHECK(counter->live_bytes == 0 && counter->allocations == counter->frees);
}

static ta_allocator_spec spec_of(const struct counter *counter) {
    return (ta_allocator_spec){.struct_size = sizeof(ta_allocator_spec),
                               .name = "counter",
                               .upstream = counter->upstream,
                               .allocate = count_allocate,
                               .deallocate = count_deallocate,
                               .destroy = expect_balance,
                               .forwards_pointers = true};
}

/* Takes over the caller's reference to the upstream. */
static ta_allocator *counter_new(struct counter *counter, bool resizes) {
    ta_allocator_spec spec = spec_of(counter);
    spec.resize = resizes ? count_resize : NULL;
    return wrapped(ta_allocator_new(&spec, counter), counter->upstream);
}

static ta_allocator *forwarding_wrapper(void) {
    static struct counter counter;
    counter.upstream = ta_host();
    return counter_new(&counter, false);
}

static ta_allocator *forwarding_wrapper_that_resizes(void) {
    static struct counter counter;
    counter.upstream = limit_over(ta_host());
    return counter_new(&counter, true);
}

static ta_allocator *forwarding_wrapper_on_device(void) {
    static struct user_base base = {.kind = TA_MEMORY_DEVICE, .knows_sizes = true};
    static struct counter counter;
    counter.upstream = user_base_new(&base);
    return counter_new(&counter, false);
}

ENROL(forwarding_wrapper)
ENROL(forwarding_wrapper_that_resizes)
ENROL(forwarding_wrapper_on_device)

Test(custom, a_forwarding_wrapper_can_tell_what_its_upstream_can) {
    struct user_base plain = {0};
    struct user_base device = {.kind = TA_MEMORY_DEVICE, .knows_sizes = true};
    ta_allocator *upstreams[] = {ta_host(), ta_jemalloc(), tracker_over(ta_host()),
                                 user_base_new(&plain), user_base_new(&device)};
    for (size_t i = 0; i < COUNT(upstreams); i++) {
        struct counter counter = {.upstream = upstreams[i]};
        ta_allocator *wrapper = counter_new(&counter, false);
        for (unsigned can = 1; can < TA_CAN_DISCARD_PAGES; can *= 2) {
            cr_assert_eq(ta_allocator_can(wrapper, can), ta_allocator_can(upstreams[i], can),
                         "capability %u over '%s'", can, ta_allocator_name(upstreams[i]));
        }
        cr_assert_not(ta_allocator_can(wrapper, TA_CAN_DISCARD_PAGES));
        ta_release(wrapper);
    }
}

Test(custom, a_count_stays_right_through_calloc_and_realloc) {
    for (int resizes = 0; resizes < 2; resizes++) {
        struct counter counter = {.upstream = limit_over(ta_host())};
        ta_allocator *wrapper = counter_new(&counter, resizes);
        char *buffer = ta_calloc(wrapper, 300, KIB, 0);
        cr_assert(buffer[300 * KIB - 1] == 0 && counter.allocations == 1);
        buffer[0] = 7;
        static const size_t sizes[] = {400 * KIB, 20 * MIB, 9 * MIB, 100, 101, 5000};
        for (size_t i = 0; i < COUNT(sizes); i++) {
            buffer = ta_realloc(wrapper, buffer, sizes[i], 0);
            cr_assert_null(ta_realloc(wrapper, buffer, 2 * GIB, 0));
            cr_assert(buffer[0] == 7 && ta_owns(wrapper, buffer));
            assert_size(ta_requested_size(wrapper, buffer), sizes[i]);
            assert_size(counter.live_bytes, ta_allocated_size(wrapper, buffer));
        }
        assert_size(counter.allocations, resizes ? 1 : 1 + COUNT(sizes));
        ta_free(wrapper, buffer);
        ta_release(wrapper);
    }
}

Test(custom, a_forwarding_wrapper_passes_streams_on) {
    struct user_base base = {.kind = TA_MEMORY_DEVICE, .knows_sizes = true};
    struct counter counter = {.upstream = user_base_new(&base)};
    ta_allocator *wrapper = counter_new(&counter, false);
    void *buffer = ta_alloc(wrapper, 10, 0);
    cr_assert(ta_record_stream(wrapper, buffer, &base) == TA_OK && base.last_stream == &base);
    ta_free(wrapper, buffer);
    ta_release(wrapper);
}

static bool own_nothing(void *context, const void *ptr) {
    (void)context, (void)ptr;
    return false;
}

Test(custom, a_wrappers_own_function_comes_before_its_upstreams) {
    struct counter counter = {.upstream = ta_host()};
    ta_allocator_spec spec = spec_of(&counter);
    spec.owns = own_nothing;
    ta_allocator *wrapper = ta_allocator_new(&spec, &counter);
    void *buffer = ta_alloc(wrapper, 10, 0);
    cr_assert(ta_owns(ta_host(), buffer) && !ta_owns(wrapper, buffer));
    ta_free(wrapper, buffer);
    ta_release(wrapper);
}

Test(custom, a_spec_from_before_forwarding_gets_none) {
    struct counter counter = {.upstream = ta_host()};
    ta_allocator_spec spec = spec_of(&counter);
    spec.struct_size = offsetof(ta_allocator_spec, device_type);
    ta_allocator *wrapper = ta_allocator_new(&spec, &counter);
    void *buffer = ta_alloc(wrapper, 10, 0);
    cr_assert(!ta_owns(wrapper, buffer) && !ta_realloc(wrapper, buffer, 20, 0));
    assert_error(TA_ERROR_UNSUPPORTED, "reallocate");
    ta_free(wrapper, buffer);
    ta_release(wrapper);
}

Test(custom, a_base_has_no_pointers_to_forward) {
    struct counter counter = {0};
    ta_allocator_spec spec = spec_of(&counter);
    cr_assert_null(ta_allocator_new(&spec, &counter));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "forwards_pointers, but has no upstream");
}

Test(custom, the_getters_lead_down_a_stack) {
    struct user_base base = {.knows_sizes = true};
    ta_allocator *bottom = user_base_new(&base);
    struct counter counter = {.upstream = limit_over(bottom)};
    ta_allocator *wrapper = counter_new(&counter, false);
    ta_allocator *top = profiled_over(wrapper);

    const ta_allocator *layers[] = {top, wrapper, counter.upstream, bottom, NULL};
    const void *contexts[] = {NULL, &counter, NULL, &base};
    for (size_t i = 0; i < COUNT(contexts); i++) {
        cr_assert_eq(ta_allocator_upstream(layers[i]), layers[i + 1]);
        cr_assert_eq(ta_allocator_context(layers[i]), contexts[i]);
    }
    cr_assert(!ta_allocator_upstream(NULL) && !ta_allocator_context(NULL));
    cr_assert(!ta_allocator_upstream(ta_jemalloc()) && !ta_allocator_context(ta_host()));
    cr_assert_eq(ta_error_code(), TA_OK);
    ta_release(top);
    cr_assert(base.destroyed);
}
