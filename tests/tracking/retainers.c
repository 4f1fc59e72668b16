/* The buffers of leaks, and what a profile makes of the searches that it is told of. */
#include "tests/tracking/fixture.h"

#include <stdio.h>
#include <unistd.h>

TestSuite(retainers, .init = begin_profile, .fini = free_profile);

enum { STEPS = 6, SIZE = 1000, LEAKED = STEPS * SIZE };

static void *leaked[STEPS];

/* Beside the leak there are a weight from the same op and line, and a batch that comes and goes. */
static void run_leaking_steps(void) {
    ta_scope *layer = user("layer");
    ta_scope_label(layer, TA_LABEL_MODULE, "other");
    take_in("linear", "train.py:7", 555);
    ta_scope_end(layer);
    for (size_t i = 0; i < STEPS; i++) {
        void *batch = take_in("randn", "train.py:6", 77);
        leaked[i] = take_in("linear", "train.py:7", SIZE);
        give(batch);
        ta_profile_step(profile);
    }
}

struct seen {
    size_t count;
    ta_leak last;
    size_t known_buffers;
};

static void see(void *context, const ta_leak *leak) {
    struct seen *seen = context;
    seen->count++;
    seen->last = *leak;
    for (size_t i = 0; i < leak->buffer_count; i++) {
        for (size_t k = 0; k < STEPS; k++) {
            seen->known_buffers +=
                leak->buffers[i].address == leaked[k] && leak->buffers[i].bytes == SIZE;
        }
    }
    give(take(1)); /* no lock is held */
}

static struct seen visit(void) {
    struct seen seen = {0};
    CHECK(ta_visit_leaks(see, &seen) == TA_OK);
    return seen;
}

static ta_search search_finding(const char *name, size_t bytes) {
    return (ta_search){sizeof(ta_search),
                       visit().last.id,
                       bytes,
                       bytes,
                       false,
                       1,
                       {{name, TA_RETAINED_DIRECTLY, bytes, 0}}};
}

Test(retainers, a_leak_has_its_own_live_buffers_and_no_others) {
    CHECK(visit().count == 0);
    run_leaking_steps();
    struct seen seen = visit();
    CHECK(seen.count == 1 && seen.known_buffers == STEPS && seen.last.buffer_count == STEPS);
    CHECK(seen.last.bytes == LEAKED && seen.last.is_by_step && seen.last.searched_bytes == 0);
    CHECK(seen.last.kind == TA_MEMORY_HOST);
    assert_has(ta_profile_json(profile), "\"held_by\": null, \"search\": null");
    for (size_t i = 0; i < STEPS; i++) {
        give(leaked[i]);
    }
    CHECK(device(0)->leak_count == 1 && visit().count == 0);
}

Test(retainers, a_search_is_in_the_reports_and_the_trace) {
    char path[] = "/tmp/tensalloc-retainers-XXXXXX";
    close(mkstemp(path));
    ta_profile_free(profile);
    profile = ta_profile_begin(&(ta_profile_options){sizeof(ta_profile_options), path, -1, 0, 0});
    run_leaking_steps();
    ta_search search = search_finding("", LEAKED);
    search.found_bytes = 4000;
    search.retainer_count = 2;
    search.retainers[0] = (ta_retainer){"\"answers\"\x1b", TA_RETAINED_BY_VIEWS, 3000, 48};
    search.retainers[1] = (ta_retainer){"total", TA_RETAINED_BY_GRAPH, 1000, 0};
    CHECK(ta_note_search(&search) == TA_OK && visit().last.searched_bytes == LEAKED);
    assert_has(ta_profile_table(profile, 0, 200, 0),
               "  held by \"answers\"\\x1b, through views that use only 48 B: 2.9 KiB of 5.9 KiB; "
               "and by the autograd graph of total: 1000 B of 5.9 KiB; not found: 2.0 KiB of");
    assert_has(ta_profile_json(profile),
               "\"search\": {\"step\": 6, \"bytes\": 6000, \"found_bytes\": 4000, \"gave_up\": "
               "false, \"retainers\": [{\"name\": \"\\\"answers\\\"\\u001b\", \"how\": \"views\", "
               "\"bytes\": 3000, \"used_bytes\": 48}, {\"name\": \"total\", \"how\": \"graph\"");
    take_in("linear", "train.py:7", SIZE);
    ta_profile_step(profile);
    assert_has(ta_profile_table(profile, 0, 300, 0), "may hold (searched after step 6)\n");
    check_profile_equals_trace(path);
    unlink(path);
}

Test(retainers, a_search_that_says_less_does_not_replace_the_last) {
    run_leaking_steps();
    ta_search first = search_finding("first", LEAKED);
    ta_search of_remains = search_finding("remains", LEAKED / 2 - 1);
    ta_search cut_short = {sizeof cut_short, first.leak_id, 2 * (size_t)LEAKED, 0, true, 0, {{0}}};
    ta_search left_behind = search_finding("cycles", LEAKED);
    left_behind.retainers[0].how = TA_RETAINED_AS_GARBAGE;
    CHECK(ta_note_search(&first) == TA_OK && ta_note_search(&left_behind) == TA_OK &&
          ta_note_search(&of_remains) == TA_OK && ta_note_search(&cut_short) == TA_OK);
    assert_has(ta_profile_json(profile), "\"held_by\": \"first\"");
    CHECK(visit().last.searched_bytes == cut_short.bytes);
    ta_search later = search_finding("later", LEAKED);
    CHECK(ta_note_search(&later) == TA_OK);
    assert_has(ta_profile_json(profile), "\"held_by\": \"later\"");
}

Test(retainers, a_search_that_makes_no_sense_is_refused) {
    run_leaking_steps();
    ta_search bad[8];
    for (size_t i = 0; i < 8; i++) {
        bad[i] = search_finding("history", LEAKED);
    }
    bad[0].leak_id = UINT64_MAX;
    bad[1].found_bytes++;
    bad[2].retainers[0].bytes++;
    bad[3].retainers[0].used_bytes = LEAKED + 1;
    bad[4].retainers[0].name = NULL;
    bad[5].retainers[0].how = (ta_retention)RETENTIONS;
    bad[6].retainer_count = TA_MAX_RETAINERS + 1;
    bad[7].struct_size = 8;
    for (size_t i = 0; i < 8; i++) {
        cr_assert(ta_note_search(&bad[i]) == TA_ERROR_INVALID_ARGUMENT, "search %zu", i);
    }
    CHECK(ta_note_search(NULL) == TA_ERROR_INVALID_ARGUMENT);
    CHECK(ta_visit_leaks(NULL, NULL) == TA_ERROR_INVALID_ARGUMENT);
    assert_has(ta_profile_json(profile), "\"search\": null");

    ta_search late = search_finding("history", LEAKED);
    ta_profile_end(profile);
    CHECK(ta_note_search(&late) == TA_OK && visit().count == 0);
    assert_has(ta_profile_json(profile), "\"search\": null");
}
