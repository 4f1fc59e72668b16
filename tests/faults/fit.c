/* A fit, with each request for memory failing in turn. */
#include "tests/faults/inject.h"
#include "tests/support/support.h"

#include <stdio.h>
#include <sys/mman.h>

static void record(const char *path, size_t n) {
    ta_allocator *allocator = ta_profiled_new(ta_host());
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = path;
    ta_profile *profile = ta_profile_begin(&options);
    for (size_t step = 0; step < 3; step++) {
        ta_scope *scope = ta_scope_begin("forward", TA_SCOPE_OP);
        void *kept = ta_alloc(allocator, 10000 * n, 0);
        ta_scope *kernel = ta_scope_begin(n == 2 ? "simple" : "blocked", TA_SCOPE_OP);
        for (size_t i = 0; i < n; i++) {
            ta_free(allocator, ta_alloc(allocator, 100 + i, 0));
        }
        ta_scope_end(kernel);
        ta_scope_end(scope);
        ta_free(allocator, kept);
        CHECK(ta_profile_step(profile) == TA_OK);
    }
    ta_profile_free(profile);
    ta_release(allocator);
}

/* It is shared with the child that makes the fit. */
struct fault_run {
    size_t position;
    bool struck;
    char paths[2][32];
    char *expected;
};

static char *fit(const struct fault_run *run) {
    const char *const paths[] = {run->paths[0], run->paths[1]};
    return ta_fit_json(paths, (const size_t[]){2, 4}, 2, 0, 1000000);
}

static void fit_with_fault(void *argument) {
    struct fault_run *run = argument;
    long outstanding = fault_outstanding();
    fault_plan(run->position, false);
    char *json = fit(run);
    run->struck = fault_has_struck();
    CHECK(json ? strcmp(json, run->expected) == 0
               : run->struck && ta_error_code() == TA_ERROR_OUT_OF_MEMORY);
    free(json);
    CHECK(fault_outstanding() == outstanding);
}

Test(fit_faults, each_refusal_is_clean) {
    struct fault_run *run =
        mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(run, MAP_FAILED);
    for (size_t i = 0; i < 2; i++) {
        (void)snprintf(run->paths[i], sizeof run->paths[i], "/proc/self/fd/%d",
                       memfd_create("trace", 0));
        record(run->paths[i], 2 + 2 * i);
    }
    run->expected = fit(run);
    cr_assert(run->expected && strstr(run->expected, "\"value\": 99,"), "%s", run->expected);
    size_t stride = fault_stride(5);
    for (run->struck = true; run->struck; run->position += stride) {
        cr_assert(survives_in_child(fit_with_fault, run), "call %zu", run->position);
    }
    free(run->expected);
    cr_assert_geq(run->position, 100);
}
