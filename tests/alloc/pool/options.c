#include "tests/support/support.h"

#include <math.h>

static ta_pool_options host_options(void) {
    ta_pool_options options = {.struct_size = sizeof options};
    cr_assert_eq(ta_pool_get_options(ta_host(), &options), TA_OK, "%s", ta_error_message());
    return options;
}

Test(options, come_from_the_environment) {
    setenv("TENSALLOC_DECAY_SECONDS", "2.5", 1);
    setenv("TENSALLOC_MAX_IDLE", "1.5GiB", 1);
    setenv("TENSALLOC_HUGE_PAGES", "Off", 1);
    ta_pool_options options = host_options();
    cr_assert(options.decay_seconds == 2.5 && options.huge_pages == TA_HUGE_PAGES_OFF);
    assert_size(options.max_idle_bytes, 1536 * MIB);
}

Test(options, can_be_never_none_or_empty) {
    setenv("TENSALLOC_DECAY_SECONDS", "never", 1);
    setenv("TENSALLOC_MAX_IDLE", "none", 1);
    setenv("TENSALLOC_HUGE_PAGES", "", 1);
    ta_pool_options options = host_options();
    cr_assert(options.decay_seconds == INFINITY && options.max_idle_bytes == SIZE_MAX &&
              options.huge_pages == TA_HUGE_PAGES_ON);
}

Test(options, a_bad_variable_fails_each_request_by_name) {
    static const char *const bad[][2] = {
        {"TENSALLOC_DECAY_SECONDS", "-1"}, {"TENSALLOC_DECAY_SECONDS", "0"},
        {"TENSALLOC_DECAY_SECONDS", "5m"}, {"TENSALLOC_DECAY_SECONDS", "nan"},
        {"TENSALLOC_MAX_IDLE", "lots"},    {"TENSALLOC_MAX_IDLE", "99999999T"},
        {"TENSALLOC_HUGE_PAGES", "maybe"}, {"TENSALLOC_PAGE_MOVES", "few"}};
    for (size_t i = 0; i < COUNT(bad); i++) {
        setenv(bad[i][0], bad[i][1], 1);
        cr_assert_null(ta_alloc(ta_host(), 64, 0));
        assert_error(TA_ERROR_INVALID_ARGUMENT, bad[i][0]);
        ta_pool_options options = TA_POOL_OPTIONS_INIT;
        ta_pool_get_options(ta_host(), &options);
        assert_error(TA_ERROR_INVALID_ARGUMENT, bad[i][1]);
        unsetenv(bad[i][0]);
    }
    free_stamped(ta_host(), alloc_stamped(ta_host(), 64), 64);
}

Test(options, a_bad_field_is_refused_by_name_and_changes_nothing) {
    static const double bad_decays[] = {-1, 0, NAN, -INFINITY, 1e9};
    ta_pool_options options = host_options();
    options.max_idle_bytes = 0;
    for (size_t i = 0; i < COUNT(bad_decays); i++) {
        options.decay_seconds = bad_decays[i];
        ta_pool_set_options(ta_host(), &options);
        assert_error(TA_ERROR_INVALID_ARGUMENT, "decay_seconds");
    }
    options.decay_seconds = 1;
    options.huge_pages = (ta_huge_pages)7;
    cr_assert_null(ta_pool_new(ta_jemalloc(), &options));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "huge_pages");
    assert_size(host_options().max_idle_bytes, SIZE_MAX);
    ta_pool_set_options(ta_jemalloc(), &options);
    assert_error(TA_ERROR_INVALID_ARGUMENT, "'jemalloc' is not a pool");
}

Test(options, are_found_through_wrappers_on_the_outermost_pool) {
    ta_allocator *pool = ta_pool_new(ta_host(), NULL);
    ta_allocator *limited = ta_limit_new(pool, GIB, NULL, NULL);
    ta_allocator *profiled = ta_profiled_new(limited);
    ta_pool_options options = TA_POOL_OPTIONS_INIT;
    options.max_idle_bytes = MIB;
    cr_assert_eq(ta_pool_set_options(profiled, &options), TA_OK);

    ta_allocator *layers[] = {pool, limited, profiled};
    for (size_t i = 0; i < 3; i++) {
        options.max_idle_bytes = 0;
        cr_assert_eq(ta_pool_get_options(layers[i], &options), TA_OK);
        assert_size(options.max_idle_bytes, MIB);
        ta_release(layers[i]);
    }
    assert_size(host_options().max_idle_bytes, SIZE_MAX);

    limited = ta_limit_new(ta_jemalloc(), GIB, NULL, NULL);
    cr_assert_eq(ta_pool_get_options(limited, &options), TA_ERROR_INVALID_ARGUMENT);
    assert_error(TA_ERROR_INVALID_ARGUMENT, "is not a pool, nor over one");
    ta_release(limited);
}
