#include "tests/support/conformance.h"

#include <math.h>
#include <stdio.h>

static struct {
    size_t count;
    ta_fault last;
    char op[128];
    char message[1024];
} seen;

static void remember(void *context, const ta_fault *fault) {
    CHECK(context == &seen);
    seen.count++;
    seen.last = *fault;
    (void)snprintf(seen.op, sizeof seen.op, "%s", fault->op);
    (void)snprintf(seen.message, sizeof seen.message, "%s", fault->message);
}

static ta_allocator *new_guard(ta_allocator *upstream, size_t quarantine_bytes) {
    ta_guard_options options = {sizeof options, quarantine_bytes, remember, &seen};
    return wrapped(ta_guard_new(upstream, &options), upstream);
}

/* Exactly one fault since the last call, and it is this. */
static void assert_found(ta_fault_kind kind, const void *ptr, ptrdiff_t offset, const char *words) {
    cr_assert(seen.count == 1 && seen.last.kind == kind && seen.last.ptr == ptr &&
                  seen.last.offset == offset && strstr(seen.message, words),
              "%zu faults, last: %s", seen.count, seen.message);
    seen.count = 0;
}

static bool is_nan_in_every_format(const char *buffer, size_t size) {
    bool all = true;
    for (size_t offset = 0; offset + sizeof(double) <= size; offset += sizeof(double)) {
        union {
            double f64;
            float f32[2];
            uint16_t f16[4];
        } lanes;
        memcpy(&lanes, buffer + offset, sizeof lanes);
        all &= isnan(lanes.f64) && isnan(lanes.f32[0]) && isnan(lanes.f32[1]);
        for (size_t i = 0; i < COUNT(lanes.f16); i++) {
            /* Past infinity in bf16, which is past it in f16 too. */
            all &= (lanes.f16[i] & 0x7fffU) > 0x7f80U;
        }
    }
    return all;
}

Test(guard, new_and_freed_buffers_read_as_nan) {
    ta_allocator *guard = new_guard(ta_host(), MIB);
    for (size_t size = 8; size < MIB / 2; size = size * 9 + 1) {
        char *buffer = ta_alloc(guard, size, 0);
        cr_assert(is_nan_in_every_format(buffer, size));
        ta_free(guard, memset(buffer, 0, size));
        cr_assert(is_nan_in_every_format(buffer, size));
    }
    cr_assert(ta_guard_check(guard) == TA_OK && ta_guard_check_leaks(guard) == TA_OK);
    ta_release(guard);
    assert_size(seen.count, 0);
}

Test(guard, finds_a_write_to_any_byte_of_either_red_zone) {
    ta_allocator *guard = new_guard(ta_host(), 0);
    for (ptrdiff_t distance = 0; distance < 256; distance += 5) {
        ptrdiff_t size = 1 + distance * 3;
        char *buffer = ta_alloc(guard, (size_t)size, (size_t)1 << distance % 13);
        buffer[-1 - distance] = 0;
        cr_assert_eq(ta_guard_check(guard), TA_ERROR_INVALID_STATE);
        assert_found(TA_FAULT_UNDERRUN, buffer, -1 - distance, "underrun");
        buffer[size + distance] = 0;
        ta_free(guard, buffer);
        assert_error(TA_ERROR_INVALID_STATE, "overrun");
        assert_found(TA_FAULT_OVERRUN, buffer, size + distance, "overrun");
    }
    ta_guard_check(guard);
    assert_error(TA_ERROR_INVALID_STATE, "found 104 faults, first underrun");
    ta_release(guard);
    assert_size(stats_of(ta_host()).live_bytes, 0);
}

Test(guard, finds_a_write_after_free_when_the_buffer_leaves_the_quarantine) {
    ta_allocator *guard = new_guard(ta_host(), 100 * KIB);
    volatile float *stale = ta_alloc(guard, 60 * KIB, 0);
    ta_free(guard, (void *)stale);
    stale[10] += 1; /* which would leave a quiet NaN as it was */
    assert_size(seen.count, 0);
    ta_free(guard, ta_alloc(guard, 60 * KIB, 0));
    assert_found(TA_FAULT_WRITE_AFTER_FREE, (void *)stale, 42, "write after free");
    ta_release(guard);
}

Test(guard, names_the_ops_and_the_step_of_a_double_free_even_a_late_one) {
    ta_allocator *stack = limit_over(new_guard(ta_host(), MIB));
    ta_profile *profile = ta_profile_begin(NULL);
    ta_profile_step(profile);
    ta_scope *scope = ta_scope_begin("mat\nmul", TA_SCOPE_OP);
    void *buffer = ta_alloc(stack, 100, 0);
    ta_scope_end(scope);
    scope = ta_scope_begin("relu", TA_SCOPE_OP);
    ta_free(stack, buffer);
    ta_scope_end(scope);
    ta_profile_free(profile);
    for (int late = 0; late < 2; late++) {
        ta_free(stack, buffer);
        assert_error(TA_ERROR_INVALID_ARGUMENT, "double free");
        assert_found(TA_FAULT_DOUBLE_FREE, buffer, 0, "by mat?mul in step 2, freed in relu");
        ta_trim(stack);
    }
    ta_release(stack);
}

Test(guard, sees_a_bad_free_through_a_tracker_or_a_profiled_wrapper) {
    ta_allocator *guard = new_guard(ta_host(), MIB);
    ta_tracker *tracker = ta_tracker_new(guard);
    ta_allocator *wrappers[] = {ta_tracker_allocator(tracker), ta_profiled_new(guard)};
    for (size_t i = 0; i < COUNT(wrappers); i++) {
        void *buffer = ta_alloc(wrappers[i], 100, 0);
        ta_free(wrappers[i], buffer);
        ta_free(wrappers[i], buffer);
        assert_found(TA_FAULT_DOUBLE_FREE, buffer, 0, "double free");
    }
    ta_tracker_finish(tracker);
    ta_release(wrappers[1]);
    ta_release(guard);
}

Test(guard, cuts_a_long_name_between_characters) {
    ta_allocator *guard = new_guard(ta_host(), 0);
    char name[201] = "";
    for (size_t i = 0; i < 200; i += 2) {
        memcpy(name + i, "é", 3);
    }
    ta_profile *profile = ta_profile_begin(NULL);
    ta_scope *scope = ta_scope_begin(name, TA_SCOPE_USER);
    ta_alloc(guard, 1, 0);
    ta_scope_end(scope);
    ta_profile_free(profile);
    ta_release(guard);
    assert_size(strlen(seen.op), 126);
}

Test(guard, refuses_a_foreign_or_interior_pointer_and_keeps_the_buffer) {
    ta_allocator *guard = new_guard(ta_host(), MIB);
    char *buffer = alloc_stamped(guard, 1000);
    char *foreign = alloc_stamped(ta_host(), 1000);
    ta_free(guard, foreign);
    assert_found(TA_FAULT_FOREIGN_FREE, foreign, 0, "is not a live buffer");
    ta_free(guard, buffer + 64);
    assert_found(TA_FAULT_FOREIGN_FREE, buffer, 64, "at offset 64 of the 1000-byte buffer");
    free_stamped(ta_host(), foreign, 1000);
    free_stamped(guard, buffer, 1000);
    ta_release(guard);
    assert_size(seen.count, 0);
}

Test(guard, reports_leaks_when_asked_and_at_its_end_frees_them) {
    struct user_base base = {0};
    ta_allocator *guard = new_guard(user_base_new(&base), MIB);
    ta_free(guard, ta_alloc(guard, 10, 0));
    void *leak = ta_alloc(guard, 777, 0);
    cr_assert_eq(ta_guard_check_leaks(guard), TA_ERROR_INVALID_STATE);
    assert_found(TA_FAULT_LEAK, leak, 0, "777-byte");
    cr_assert_eq(ta_guard_check(guard), TA_OK);
    ta_release(guard);
    assert_found(TA_FAULT_LEAK, leak, 0, "777-byte");
    cr_assert(base.destroyed);
}

Test(guard, its_quarantine_is_bounded_and_never_causes_exhaustion) {
    struct user_base base = {.limit = 2 * MIB};
    ta_allocator *guard = new_guard(user_base_new(&base), MIB);
    for (int i = 0; i < 100; i++) {
        ta_free(guard, alloc_stamped(guard, 100 * KIB));
        assert_at_most(base.live_bytes, MIB);
    }
    ta_free(guard, alloc_stamped(guard, 2000 * KIB));
    assert_size(base.live_bytes, 0);
    ta_release(guard);
}

Test(guard, refuses_device_memory_and_bad_arguments) {
    struct user_base base = {.kind = TA_MEMORY_DEVICE};
    ta_allocator *device = user_base_new(&base);
    cr_assert_null(ta_guard_new(device, NULL));
    assert_error(TA_ERROR_UNSUPPORTED, "on a device");
    cr_assert(!ta_guard_new(NULL, NULL) && !ta_guard_new(ta_host(), &(ta_guard_options){0}));
    cr_assert(ta_guard_check(NULL) && ta_guard_check_leaks(device) == TA_ERROR_UNSUPPORTED);
    ta_release(device);
}
