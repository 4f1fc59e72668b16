/* What a report can say of the whole process: what it does not see, and whether anything grows. */
#include "tracking/report/report.h"
#include "tracking/report/text.h"

#include <stdio.h>

static void take_unseen(struct report *report, const struct analysis *analysis) {
    enum { OUR_OWN = 2, TEXT_BYTES = 96 };
    struct name_list *list = &report->unseen;
    list->names = report_array(report, analysis->notes.count + OUR_OWN, sizeof(char *));
    char *unsampled = report_array(report, TEXT_BYTES, 1);
    if (!list->names || !unsampled) {
        return;
    }
    if (analysis->children == CHILDREN_UNSEEN) {
        list->names[list->count++] = "child processes, which `tensalloc profile` would follow";
    }
    for (name_id id = FIRST_NOTE; id < analysis->notes.count; id++) {
        list->names[list->count++] = names_text(&analysis->notes, id);
    }
    if (analysis->has_other_notes) {
        list->names[list->count++] = names_text(&analysis->notes, NOTE_OTHER);
    }
    if (report->growth.unsampled > 0) {
        (void)snprintf(unsampled, TEXT_BYTES, "%s of RSS that came and went between samples",
                       report_size(report->growth.unsampled).text);
        list->names[list->count++] = unsampled;
    }
}

static struct judgement judge_tracked(const struct report *report,
                                      const struct analysis *analysis) {
    size_t growth = 0;
    bool has_repeated = false;
    bool has_doubt = analysis->missed > 0;
    for (size_t i = 0; i < report->device_count; i++) {
        const struct device_report *device = &report->devices[i];
        has_repeated |= device->has_repeated;
        has_doubt |= device->has_doubt;
        for (size_t k = 0; k < device->leak_count; k++) {
            growth += min_size(device->leaks[k].growth, SIZE_MAX - growth);
        }
    }
    if (growth > 0) {
        return (struct judgement){FOUND_GROWING, growth};
    }
    return (struct judgement){has_repeated && !has_doubt ? FOUND_STEADY : FOUND_NOTHING_SURE, 0};
}

void report_take_verdict(struct report *report, const struct analysis *analysis) {
    report->growth = coverage_growth(&analysis->coverage);
    take_unseen(report, analysis);
    struct verdict *verdict = &report->verdict;
    verdict->in_job = analysis->children == CHILDREN_FOLLOWED;
    verdict->of[MEMORY_TRACKED] = judge_tracked(report, analysis);
    verdict->of[MEMORY_UNTRACKED] = coverage_judge_untracked(&analysis->coverage);
    verdict->of[MEMORY_SHARED] = coverage_judge_shared(&analysis->coverage);
    verdict->of[MEMORY_CHILDREN].finding =
        verdict->in_job || analysis->children == CHILDREN_NONE ? FOUND_STEADY : FOUND_NOTHING_SURE;
}

void verdict_doubt_all(struct verdict *verdict) {
    for (size_t i = 0; i < (verdict->in_job ? MEMORY_CHILDREN : MEMORY_KINDS); i++) {
        if (verdict->of[i].finding == FOUND_STEADY) {
            verdict->of[i].finding = FOUND_NOTHING_SURE;
        }
    }
}

bool verdict_has(const struct verdict *verdict, enum finding finding) {
    bool found = false;
    for (size_t i = 0; i < MEMORY_KINDS; i++) {
        found |= verdict->of[i].finding == finding;
    }
    return found;
}

bool verdict_is_that_nothing_grows(const struct verdict *verdict) {
    return !verdict->in_job && !verdict_has(verdict, FOUND_GROWING) &&
           !verdict_has(verdict, FOUND_NOTHING_SURE);
}
