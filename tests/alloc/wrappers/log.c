#include "tests/support/conformance.h"

#include <unistd.h>

static ta_allocator *logged(void) {
    return ta_logged_new(ta_host(), fopen("/dev/null", "we")); // NOLINT(*.Stream): it lives to exit
}

ENROL(logged)

Test(log, has_the_op_step_size_and_allocator_of_each_request) {
    char *text = NULL;
    size_t text_size = 0;
    FILE *out = open_memstream(&text, &text_size);
    struct user_base base = {.limit = 1000};
    ta_allocator *upstream = user_base_new(&base);
    ta_allocator *log = wrapped(ta_logged_new(upstream, out), upstream);

    ta_buffer *buffer = ta_buffer_new(log, "a\tb\\\n", TA_DTYPE_INT32, NULL, 0);
    void *first = ta_buffer_describe(buffer)->data;
    ta_profile *profile = ta_profile_begin(NULL);
    ta_profile_step(profile);
    ta_scope *scope = ta_scope_begin("matmul", TA_SCOPE_OP);
    void *second = ta_calloc(log, 10, 30, 0);
    cr_assert_null(ta_alloc(log, 2000, 0));
    assert_error(TA_ERROR_OUT_OF_MEMORY, "2000 bytes");
    ta_buffer_release(buffer);
    ta_scope_end(scope);
    ta_profile_free(profile);
    ta_free(log, second);
    ta_release(log);
    cr_assert(base.destroyed && fclose(out) == 0);

    char expected[512];
    int id = getpid();
    (void)snprintf(expected, sizeof expected,
                   "%d\tallocate\t0\t4\t%p\tuser base\ta\\x09b\\x5c\\x0a\n"
                   "%d\tallocate\t2\t300\t%p\tuser base\tmatmul\n"
                   "%d\tfail\t2\t2000\t0x0\tuser base\tmatmul\n"
                   "%d\tfree\t2\t4\t%p\tuser base\tmatmul\n"
                   "%d\tfree\t0\t300\t%p\tuser base\t\n",
                   id, first, id, second, id, id, first, id, second);
    cr_assert_str_eq(text, expected);
    free(text);
}

enum { THREADS = 4, PAIRS = 500 };

static void churn(size_t index, void *log) {
    for (size_t i = 0; i < PAIRS; i++) {
        ta_free(log, ta_alloc(log, MIB + index, 0));
    }
}

Test(log, has_whole_lines_and_frees_an_address_before_it_is_reused) {
    /* Not a memory stream: ThreadSanitizer sees one grow, but not the lock that stdio holds. */
    FILE *out = tmpfile();
    CHECK(out);
    ta_allocator *log = ta_logged_new(ta_host(), out);
    run_threads(THREADS, churn, log);
    ta_release(log);
    cr_assert_eq(fseek(out, 0, SEEK_SET), 0);

    void *live[THREADS] = {0};
    size_t lines = 0;
    char line[256];
    while (fgets(line, sizeof line, out)) {
        char *end = NULL;
        size_t thread = strtoul(strstr(line, "\t0\t") + 3, &end, 10) - MIB;
        void *ptr = (void *)strtoul(end, &end, 16);
        CHECK(thread < THREADS && strcmp(end, "\thost\t\n") == 0);
        bool frees = strstr(line, "free") != NULL;
        for (size_t i = 0; i < THREADS; i++) {
            CHECK((live[i] == ptr) == (frees && i == thread));
        }
        live[thread] = frees ? NULL : ptr;
        lines++;
    }
    assert_size(lines, 2 * THREADS * PAIRS);
    cr_assert_eq(fclose(out), 0);
}

Test(log, serves_requests_that_it_cannot_write) {
    FILE *out = fopen("/dev/full", "we");
    CHECK(out && setvbuf(out, NULL, _IOLBF, 0) == 0);
    ta_allocator *log = ta_logged_new(ta_host(), out);
    free_stamped(log, alloc_stamped(log, 100), 100);
    cr_assert(ferror(out));
    ta_release(log);
    (void)fclose(out);
    cr_assert_null(ta_logged_new(ta_host(), NULL));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "file is NULL");
}
