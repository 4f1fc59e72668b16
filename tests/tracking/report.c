/* The written forms of a profile. */
#include "tests/support/support.h"
#include "tracking/profiler.h"
#include "tracking/report/text.h"

/* A profile of ops that each keep a KiB more than the one before, and need 100 B of scratch. */
static ta_profile *profile_of(const char *const *names, size_t count) {
    ta_allocator *allocator = ta_profiled_new(ta_host());
    ta_profile *profile = ta_profile_begin(NULL);
    for (size_t i = 0; i < count; i++) {
        ta_scope *scope = ta_scope_begin(names[i], TA_SCOPE_OP);
        ta_alloc(allocator, (i + 1) * KIB, 0);
        ta_free(allocator, ta_alloc(allocator, 100, 0));
        ta_scope_end(scope);
    }
    ta_profile_step(profile);
    ta_profile_end(profile);
    ta_release(allocator);
    profile->analysis.coverage = (struct coverage){0}; /* which differs from run to run */
    return profile;
}

static void assert_text(char *text, const char *expected) {
    cr_assert_str_eq(text, expected, "got:\n%s", text);
    free(text);
}

Test(report, json_has_the_promised_fields_largest_first) {
    ta_profile *profile = profile_of((const char *[]){"a", "b"}, 2);
    char *json = ta_profile_json(profile);
    char *kept = json;
    for (const char *at = json; (*kept = *at); at++) {
        *kept = (char)(*at == '"' ? '\'' : *at);
        kept += *at != ' ' && *at != '\n';
    }
#define NO_LABELS "'module':null,'line':null,'phase':null,'forward_op':null,'library_line':null"
#define UNLABELLED "[{'name':'(none)','bytes':3172}]"
#define BUFFER(bytes, op, count)                                                                   \
    "{'bytes':" #bytes ",'name':null,'shape':null,'dtype':null,'role':null,'op':'" #op             \
    "','line':null,'module':null,'library_line':null" count "}"
#define BUFFERS(count) BUFFER(2048, b, count) "," BUFFER(1024, a, count) "," BUFFER(100, b, count)
    assert_text(
        json,
        "{'version':1,'rank':null,'warnings':[],'step_count':1,'event_count':10,'dropped':null,"
        "'process':null,'unseen':[],'verdict':{'nothing_grows':false,'growing':[],"
        "'not_checked':['tracked','untracked','shared'],'in_job':false},"
        "'devices':{'cpu':{'peak_bytes':3172,'peak_op':['b'],'peak_step':1,"
        "'peak_labels':{" NO_LABELS "},"
        "'live_at_peak':[{'name':'b','bytes':2148},{'name':'a','bytes':1024}],"
        "'live_at_peak_by':{'module':" UNLABELLED ",'line':" UNLABELLED ",'phase':" UNLABELLED
        ",'forward_op':" UNLABELLED ",'library_line':" UNLABELLED
        ",'source':[{'name':'tensor','bytes':3172}],'role':" UNLABELLED ",'block':" UNLABELLED "},"
        "'sites_at_peak':[{'path':['b']," NO_LABELS ",'bytes':2148},"
        "{'path':['a']," NO_LABELS ",'bytes':1024}],"
        "'largest_at_peak':[" BUFFERS("") "],'largest_folded':[" BUFFERS(
            ",'count':1") "],"
                          "'peak_reserved_bytes':null,"
                          "'ops':[{'name':'b','calls':1,'total_bytes':2148,'peak_bytes':2148,"
                          "'scratch_bytes':100,'retained_bytes':2048},"
                          "{'name':'a','calls':1,'total_bytes':1124,'peak_bytes':1124,"
                          "'scratch_bytes':100,'retained_bytes':1024}],"
                          "'steps':[{'step':1,'count':1,'peak_bytes':3172,'peak_op':['b'],'live_"
                          "bytes':3072}],"
                          "'leaks':[],'garbage':[],'advice':[],'live_bytes':3072,'reserved_bytes':"
                          "null,'failed_"
                          "request':null,'out_of_"
                          "memory':null}}}");
    ta_profile_free(profile);
}

Test(report, the_table_says_what_it_leaves_out) {
    ta_profile *profile = profile_of((const char *[]){"a", "b", "c"}, 3);
    assert_text(ta_profile_table(profile, 1, 0, TA_LABEL_NONE),
                "cpu: peak 6.1 KiB (6244 bytes) in step 1 of 1\n  in c\n\n"
                "alive at the peak       share      bytes\n"
                "c                       50.8%    3.1 KiB\n"
                "... and 3.0 KiB in 2 more\n\n"
                "op                      calls       peak    scratch   retained      total\n"
                "c                           1    3.1 KiB      100 B    3.0 KiB    3.1 KiB\n"
                "... and 2 more\n\n"
                "Not checked for growth: tracked, untracked, shared memory. A longer loop, or "
                "marked steps, may tell.\n");
    ta_profile_free(profile);
}

Test(report, an_empty_profile_says_so) {
    ta_profile *profile = profile_of(NULL, 0);
    assert_text(ta_profile_table(profile, 0, 0, TA_LABEL_NONE), "No allocations were seen.\n");
    ta_profile_free(profile);
}

Test(report, names_stay_text) {
    const char *name = "%s\"\\\n\x1b[2J\xff\xc0\x80\u00e9\u2028";
    ta_profile *profile = profile_of(&name, 1);
    char *json = ta_profile_json(profile);
    char *table = ta_profile_table(profile, 0, 0, TA_LABEL_NONE);
    cr_assert(strstr(json, "\"%s\\\"\\\\\\u000a\\u001b[2J\\ufffd\\ufffd\\ufffd\u00e9\\u2028\""));
    cr_assert(strstr(table, "%s\"\\\\x0a\\x1b[2J\\xff\\xc0\\x80\u00e9\\u2028 "));
    free(json);
    free(table);
    ta_profile_free(profile);
}

Test(report, a_spreadsheet_runs_no_name) {
    ta_profile *profile = profile_of((const char *[]){"a,\"b\"\n\xff", " =1+1", "-x"}, 3);
    assert_text(ta_profile_csv(profile),
                "device,name,calls,total_bytes,peak_bytes,scratch_bytes,retained_bytes,"
                "live_at_peak_bytes\n"
                "cpu,\"'-x\",1,3172,3172,100,3072,3172\n"
                "cpu,\"' =1+1\",1,2148,2148,100,2048,2048\n"
                "cpu,\"a,\"\"b\"\"\n\ufffd\",1,1124,1124,100,1024,1024\n");
    ta_profile_free(profile);
}

Test(report, the_table_fits_its_width) {
    char wide[601] = "";
    for (size_t i = 0; i < 200; i++) {
        memcpy(wide + 3 * i, "\u5c64", 4);
    }
    assert_size(name_columns(wide), 400);
    ta_allocator *allocator = ta_profiled_new(ta_host());
    ta_profile *profile = ta_profile_begin(NULL);
    const char *names[] = {"autograd::engine::evaluate_function: ConvolutionBackward0", wide};
    for (size_t step = 0; step < 20; step++) {
        ta_scope *scope = ta_scope_begin(names[step % 2], TA_SCOPE_OP);
        for (ta_label label = TA_LABEL_MODULE; label <= TA_LABEL_FORWARD_OP; label++) {
            ta_scope_label(scope, label, wide);
        }
        ta_alloc(allocator, KIB, 0);
        ta_alloc(allocator, (size_t)1 << 50, 0);
        ta_scope_end(scope);
        ta_profile_step(profile);
    }
    for (size_t width = 60; width < 140; width++) {
        for (ta_label label = TA_LABEL_NONE; label <= TA_LABEL_FORWARD_OP; label++) {
            char *table = ta_profile_table(profile, 0, width, label);
            CHECK(strstr(table, "Backward0") && strstr(table, "keeps growing") &&
                  strstr(table, "ran out of memory") && strstr(table, "not seen by tensalloc"));
            for (char *rest = table, *line; (line = strsep(&rest, "\n"));) {
                CHECK(name_columns(line) <= width);
            }
            free(table);
            table = ta_profile_summary(profile, 0, width, label);
            CHECK(strstr(table, "keeps growing") && strstr(table, "ran out of memory"));
            for (char *rest = table, *line; (line = strsep(&rest, "\n"));) {
                CHECK(name_columns(line) <= width);
            }
            free(table);
        }
    }
    cr_assert_null(ta_profile_table(profile, 0, 0, LABEL_KINDS + 1));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "6 is not a label");
    ta_profile_free(profile);
    ta_release(allocator);
}
