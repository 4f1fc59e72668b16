/* A profile's figures as structs. */
#include "tests/support/conformance.h"

#include <tensalloc/rows.h>
#include <unistd.h>

static ta_allocator *host;
static ta_allocator *gpu;
static ta_profile *profile;
static void *kept[3];
static char path[] = "/tmp/tensalloc-rows-XXXXXX";

/* Two devices and three names, in which no two figures of the largest op are the same. */
static void run_model(void) {
    static struct user_base base = {.kind = TA_MEMORY_DEVICE, .device = 1};
    host = ta_profiled_new(ta_host());
    gpu = profiled_over(user_base_new(&base));
    close(mkstemp(path));
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = path;
    profile = ta_profile_begin(&options);
    ta_profile_step(profile);

    ta_scope *layer = ta_scope_begin("layer", TA_SCOPE_USER);
    for (size_t i = 0; i < 2; i++) {
        ta_scope *conv = ta_scope_begin("conv", TA_SCOPE_OP);
        void *scratch = ta_alloc(host, 3000, 0);
        kept[i] = ta_alloc(host, 500, 0);
        ta_free(host, scratch);
        ta_scope_end(conv);
    }
    ta_scope_end(layer);
    ta_scope *upload = ta_scope_begin("upload", TA_SCOPE_OP);
    kept[2] = ta_alloc(gpu, 70, 0);
    ta_scope_end(upload);
}

static void clean_up(void) {
    ta_profile_free(profile);
    ta_free(host, kept[0]);
    ta_free(host, kept[1]);
    ta_free(gpu, kept[2]);
    ta_release(host);
    ta_release(gpu);
    unlink(path);
}

TestSuite(rows, .init = run_model, .fini = clean_up);

/* ---- Against the JSON, with its blanks removed ---- */

struct comparison {
    char device_name[32];
    const char *device; /* where the current device's object starts */
    const char *next;   /* the rest of its list of ops */
    size_t rows;
};

/* The value of the first such field from `json` on. */
static const char *field(const char *json, const char *key) {
    char quoted[64];
    (void)snprintf(quoted, sizeof quoted, "\"%s\":", key);
    const char *found = strstr(json, quoted);
    cr_assert(found, "no %s in %s", quoted, json);
    return found + strlen(quoted);
}

static size_t number(const char *json, const char *key) {
    return strtoull(field(json, key), NULL, 10);
}

/* Checks that `json` starts with this string, and returns what follows it and any comma. */
static const char *skip_string(const char *json, const char *text) {
    size_t length = strlen(text);
    cr_assert(json[0] == '"' && !strncmp(json + 1, text, length) && json[length + 1] == '"',
              "%s is not at %s", text, json);
    return json + length + 2 + (json[length + 2] == ',');
}

static void compare_device(struct comparison *comparison, const ta_device_row *device) {
    const char *json = comparison->device = field(comparison->next, device->name);
    (void)snprintf(comparison->device_name, sizeof comparison->device_name, "%s", device->name);
    assert_size(device->struct_size, sizeof *device);
    assert_size(device->peak_bytes, number(json, "peak_bytes"));
    assert_size(device->peak_step, number(json, "peak_step"));
    assert_size(device->live_bytes, number(strchr(field(json, "leaks"), ']'), "live_bytes"));
    const char *names = field(json, "peak_op") + 1;
    for (size_t i = 0; i < device->peak_op_count; i++) {
        names = skip_string(names, device->peak_op[i]);
    }
    cr_assert_eq(*names, ']');
    comparison->next = field(json, "ops");
}

static void compare_op(struct comparison *comparison, const ta_op_row *op) {
    const char *json = comparison->next = skip_string(field(comparison->next, "name"), op->name);
    assert_size(op->struct_size, sizeof *op);
    assert_size(op->calls, number(json, "calls"));
    assert_size(op->total_bytes, number(json, "total_bytes"));
    assert_size(op->peak_bytes, number(json, "peak_bytes"));
    assert_size(op->scratch_bytes, number(json, "scratch_bytes"));
    assert_size(op->retained_bytes, number(json, "retained_bytes"));
    const char *holders = field(comparison->device, "live_at_peak");
    const char *holder = strstr(holders, op->name);
    bool holds = holder && holder < strchr(holders, ']');
    assert_size(op->live_at_peak_bytes, holds ? number(holder, "bytes") : 0);
}

static bool compare_row(void *context, const ta_device_row *device, const ta_op_row *op) {
    struct comparison *comparison = context;
    if (op) {
        cr_assert_str_eq(device->name, comparison->device_name);
        compare_op(comparison, op);
    } else {
        compare_device(comparison, device);
    }
    comparison->rows++;
    return true;
}

static void assert_rows_equal_json(const ta_profile *subject, size_t rows) {
    char *json = ta_profile_json(subject);
    char *to = json;
    for (const char *from = json; (*to = *from); from++) {
        to += *from != ' ' && *from != '\n';
    }
    struct comparison comparison = {.next = field(json, "devices")};
    cr_assert_eq(ta_profile_visit(subject, compare_row, &comparison), TA_OK);
    assert_size(comparison.rows, rows);
    free(json);
}

Test(rows, equal_the_json_when_active_ended_or_read_from_a_trace) {
    assert_rows_equal_json(profile, 2 * (1 + 3));
    ta_scope *still_open = ta_scope_begin("sort", TA_SCOPE_OP);
    ta_free(host, ta_alloc(host, 9000, 0));
    assert_rows_equal_json(profile, 2 * (1 + 4));
    ta_profile_end(profile);
    ta_scope_end(still_open);
    assert_rows_equal_json(profile, 2 * (1 + 4));
    ta_profile *replayed = ta_trace_read(path);
    assert_rows_equal_json(replayed, 2 * (1 + 4));
    ta_profile_free(replayed);
}

/* ---- The visitor ---- */

static bool count_down(void *left, const ta_device_row *device, const ta_op_row *op) {
    (void)device, (void)op;
    return --*(int *)left > 0;
}

Test(rows, stop_when_the_visitor_says_so) {
    for (int wanted = 1; wanted <= 8; wanted++) {
        int left = wanted;
        cr_assert(ta_profile_visit(profile, count_down, &left) == TA_OK && left == 0);
    }
}

/* Each of these calls takes the profiler's lock, and changes the figures that are being visited. */
static bool use_the_profiler(void *found, const ta_device_row *device, const ta_op_row *op) {
    ta_scope *scope = ta_scope_begin("conv", TA_SCOPE_OP);
    ta_free(host, ta_alloc(host, MIB, 0));
    ta_scope_end(scope);
    if (op && !strcmp(device->name, "cpu") && !strcmp(op->name, "conv")) {
        *(ta_op_row *)found = *op;
        ta_profile_end(profile);
    }
    return true;
}

Test(rows, are_of_one_moment_even_if_the_visitor_allocates) {
    ta_op_row conv = {0};
    cr_assert_eq(ta_profile_visit(profile, use_the_profiler, &conv), TA_OK);
    cr_assert(conv.calls == 2 && conv.total_bytes == 7000 && conv.peak_bytes == 3500);
    cr_assert(conv.scratch_bytes == 3000 && conv.retained_bytes == 500);
    assert_size(conv.live_at_peak_bytes, 4000);
}

Test(rows, need_a_profile_and_a_visitor) {
    cr_assert_eq(ta_profile_visit(NULL, count_down, NULL), TA_ERROR_INVALID_ARGUMENT);
    assert_error(TA_ERROR_INVALID_ARGUMENT, "profile is NULL");
    cr_assert_eq(ta_profile_visit(profile, NULL, NULL), TA_ERROR_INVALID_ARGUMENT);
    assert_error(TA_ERROR_INVALID_ARGUMENT, "visitor is NULL");
}
