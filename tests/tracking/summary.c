/* The table that fits one screen. */
#include "tests/tracking/fixture.h"
#include "tracking/report/text.h"

#include <stdio.h>

TestSuite(summary, .init = begin_profile, .fini = free_profile);

#define ENGINE "autograd::engine::evaluate_function: "

static char *summary(size_t lines) { return ta_profile_summary(profile, lines, 0, TA_LABEL_NONE); }

static size_t count_of(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text++) {
        count++;
    }
    return count;
}

static void assert_lacks(char *text, const char *part) {
    cr_assert(!strstr(text, part), "'%s' in:\n%s", part, text);
    free(text);
}

static void assert_in_order(const char *text, const char *const *parts) {
    for (const char *rest = text; *parts; parts++) {
        rest = strstr(rest, *parts);
        cr_assert(rest, "no '%s' in its place in:\n%s", *parts, text);
    }
}

static void *take_nested(const char *const *names, size_t count, size_t size) {
    ta_scope *scopes[8];
    for (size_t i = 0; i < count; i++) {
        scopes[i] = op(names[i]);
    }
    void *buffer = take(size);
    while (count-- > 0) {
        ta_scope_end(scopes[count]);
    }
    return buffer;
}

Test(summary, a_buffer_has_one_op_row_however_deep_it_was_made) {
    take_nested((const char *[]){ENGINE "MmBackward0", "MmBackward0", "mm", "empty"}, 4, 8 * MIB);
    give(take_in("empty", "train.py:1", MIB));
    char *text = summary(0);
    assert_in_order(text, (const char *[]){"cpu: peak 9.0 MiB", "op, in one call",
                                           "\nMmBackward0             8.0 MiB",
                                           "\nempty                   1.0 MiB", NULL});
    CHECK(!strstr(text, "\nmm") && !strstr(text, "evaluate_function"));
    free(text);

    text = ta_profile_table(profile, 0, 0, TA_LABEL_NONE);
    CHECK(strstr(text, "\nmm ") && strstr(text, "\nMmBackward0 (engine) "));
    assert_lacks(text, "evaluate_function");
    assert_has(ta_profile_json(profile), ENGINE "MmBackward0");
}

Test(summary, the_path_names_a_backward_node_once_and_skips_its_middle) {
    const char *wrapper = ENGINE "Node";
    take_nested((const char *[]){wrapper, "Node", "a", "b", "c", "d", "last"}, 7, KIB);
    assert_has(summary(0), "\n  in Node > a > b > ... > last\n");
    assert_has(ta_profile_table(profile, 0, 0, 0), "\n  in Node > a > b > c > d > last\n");
}

Test(summary, rows_of_a_few_bytes_are_left_out) {
    DESCRIBE(take_in("scalar", "train.py:1", 4), .role = "input");
    DESCRIBE(take_in("weights", "train.py:2", MIB), .role = "parameter");
    assert_has(summary(0), "\nparameter ");
    assert_lacks(summary(0), "scalar");
    assert_lacks(summary(0), "input");
    assert_has(ta_profile_table(profile, 0, 0, 0), "\nscalar ");
}

static void note_history(void *context, const ta_leak *leak) {
    ta_search search = {sizeof search, leak->id, leak->bytes, leak->bytes, false, 1, {{0}}};
    const char *name = leak->bytes < MIB ? "cache" : context;
    search.retainers[0] = (ta_retainer){name, TA_RETAINED_DIRECTLY, leak->bytes, 0};
    CHECK(ta_note_search(&search) == TA_OK);
}

/* Each of 30 ops leaks 64 KiB more a step than the one before it. */
static void run_leaking_steps(void) {
    for (size_t step = 0; step < 8; step++) {
        for (size_t i = 0; i < 30; i++) {
            char name[16];
            (void)snprintf(name, sizeof name, "op%zu", i);
            DESCRIBE(take_in(name, "train.py:7", (i + 1) * 64 * KIB),
                     .role = i % 2 ? "activation" : "gradient");
        }
        ta_profile_step(profile);
    }
    CHECK(ta_visit_leaks(note_history, "history") == TA_OK);
}

Test(summary, leaks_of_one_retainer_add_up_in_one_row) {
    run_leaking_steps();
    char *text = summary(60);
    assert_in_order(text, (const char *[]){"29 ops and lines       29.0 MiB  203.0 MiB  232.0 MiB\n"
                                           "  most from op29 at train.py:7\n"
                                           "  held by history: all 232.0 MiB\n"
                                           "op0 ",
                                           "held by cache: all 512.0 KiB", NULL});
    assert_size(count_of(text, "held by"), 2);
    free(text);
    text = ta_profile_table(profile, SIZE_MAX, 0, 0);
    assert_size(count_of(text, "held by history"), 29);
    free(text);
}

Test(summary, it_opens_with_the_answer_and_fits_any_screen) {
    run_leaking_steps();
    ta_profile_end(profile);
    for (size_t width = 60; width <= 140; width += 20) {
        for (size_t lines = 26; lines < 70; lines++) {
            char *text = ta_profile_summary(profile, lines, width, TA_LABEL_NONE);
            cr_assert(count_of(text, "\n") <= lines, "over %zu lines:\n%s", lines, text);
            CHECK(strncmp(text, "cpu: peak ", strlen("cpu: peak ")) == 0);
            assert_in_order(text, (const char *[]){"grew by", "by role", "largest at the peak",
                                                   "keeps growing", "Still growing", NULL});
            CHECK(lines < 50 || strstr(text, "op, in one call"));
            for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
                CHECK(name_columns(line) <= width);
            }
            free(text);
        }
    }
    assert_has(ta_profile_summary(profile, 1, 0, TA_LABEL_LINE), "by line");
    cr_assert_null(ta_profile_summary(profile, 0, 0, LABEL_KINDS + 1));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "6 is not a label");
}

Test(summary, a_gpu_comes_first_unless_it_is_hardly_used) {
    ta_observer *gpu = ta_observer_new(&(ta_observer_options){
        .struct_size = sizeof(ta_observer_options), .kind = TA_MEMORY_DEVICE, .device = 1});
    take_in("load", "train.py:1", 4 * MIB);
    ta_observe_alloc(gpu, (void *)256, 512);
    char *text = summary(0);
    assert_in_order(text, (const char *[]){"cpu: peak", "cuda:1: peak 512 B", "\nload ", NULL});
    free(text);

    ta_scope *scope = op("to");
    ta_observe_alloc(gpu, (void *)1024, MIB);
    ta_scope_end(scope);
    text = summary(0);
    assert_in_order(text, (const char *[]){"cuda:1: peak", "cpu: peak 4.0 MiB", "\nto ", NULL});
    assert_lacks(text, "\nload ");
    text = ta_profile_table(profile, 0, 0, 0);
    assert_in_order(text, (const char *[]){"cuda:1: peak", "\nto ", "cpu: peak", "\nload ", NULL});
    free(text);
    ta_observer_free(gpu);
}

Test(summary, a_failure_that_ended_the_run_comes_first) {
    take_in(ENGINE "MmBackward0", "train.py:1", MIB);
    cr_assert_null(take_in(ENGINE "AddBackward0", "train.py:2", (size_t)1 << 50));
    cr_assert(strstr(ta_error_message(), "in AddBackward0; largest holders: MmBackward0 1.0 MiB"));
    char *text = summary(0);
    assert_in_order(text, (const char *[]){"cpu: a request for 1.0 PiB", "most held then",
                                           "\nMmBackward0 ", "cpu: peak", NULL});
    assert_lacks(text, "alive at the peak");

    take_in("smaller", "train.py:3", KIB);
    text = summary(0);
    assert_in_order(text, (const char *[]){"cpu: peak", "cpu: a request for", "went on",
                                           "alive at the peak", NULL});
    free(text);
}

Test(summary, a_loop_within_one_or_two_steps_does_not_show_that_nothing_grows) {
    for (size_t step = 0; step < 2; step++) {
        for (size_t weight = 0; weight < 20; weight++) {
            give(take_in("update", "train.py:3", MIB));
        }
        take_in("clone", "train.py:4", 16 * MIB);
        ta_profile_step(profile);
        assert_has(summary(0), "Not checked for growth: tracked");
    }
    for (size_t call = 0; call < 200; call++) {
        give(take_in("infer", "train.py:9", MIB));
    }
    assert_lacks(summary(0), "Not checked for growth: tracked");
}

Test(summary, a_large_buffer_from_before_the_profile_says_so) {
    ta_profile_free(profile);
    void *older = take(MIB);
    profile = ta_profile_begin(NULL);
    DESCRIBE(older, .role = "input");
    assert_has(summary(0), "1.0 MiB  input, from before the profile\n");
}

Test(summary, sizes_of_gibibytes_have_four_digits) {
    const struct {
        size_t bytes;
        const char *text;
    } sizes[] = {{GIB - MIB, "1023.0 MiB"},
                 {GIB - 1, "1.000 GiB"},
                 {1677085766, "1.562 GiB"},
                 {10 * GIB - 1, "10.00 GiB"},
                 {80 * GIB + 60 * MIB, "80.06 GiB"},
                 {100 * GIB - 1, "100.0 GiB"},
                 {SIZE_MAX, "16.0 EiB"}};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        ta_size_text size = report_size(sizes[i].bytes);
        cr_assert_str_eq(size.text, sizes[i].text);
    }
}
