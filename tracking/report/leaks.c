/* The sites that keep growing, added up by op and line. */
#include "tracking/report/report.h"

#include <stdlib.h>
#include <string.h>

static int compare_places(const void *left, const void *right) {
    const struct leak *a = left;
    const struct leak *b = right;
    if (a->unit != b->unit) {
        return a->unit < b->unit ? -1 : 1;
    }
    int by_name = strcmp(a->name, b->name);
    if (by_name != 0 || !a->line || !b->line) {
        return by_name != 0 ? by_name : (a->line != NULL) - (b->line != NULL);
    }
    return strcmp(a->line, b->line);
}

static int compare_growth(const void *left, const void *right) {
    const struct leak *a = left;
    const struct leak *b = right;
    return a->growth != b->growth ? larger_first(a->growth, b->growth) : compare_places(a, b);
}

static const char *label_of(const struct places *places, const name_id *labels, ta_label label) {
    name_id text = labels[label - 1];
    return text == LABEL_UNSET ? NULL : names_text(&places->labels, text);
}

/* Returns how many are left. */
static size_t merge_places(struct leak *leaks, size_t count) {
    qsort(leaks, count, sizeof *leaks, compare_places);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept > 0 && compare_places(&leaks[kept - 1], &leaks[i]) == 0) {
            struct leak *sum = &leaks[kept - 1];
            sum->module = sum->module == leaks[i].module ? sum->module : NULL;
            sum->growth += leaks[i].growth;
            sum->per_unit += leaks[i].per_unit;
            sum->live += leaks[i].live;
        } else {
            leaks[kept++] = leaks[i];
        }
    }
    return kept;
}

struct leak_place leak_place_of(const struct places *places, const struct device *device,
                                name_id origin) {
    const struct origin *known = origin_of(places, origin);
    return (struct leak_place){device->number, known->holder, known->labels[TA_LABEL_LINE - 1]};
}

static struct leak *add_leak(struct device_report *out, const struct places *places,
                             const struct device *device, name_id id, size_t growth, size_t live) {
    const struct origin *origin = origin_of(places, id);
    out->is_leaking[id] = true;
    out->leaks[out->leak_count] = (struct leak){
        .name = names_text(&places->names, origin->holder),
        .line = label_of(places, origin->labels, TA_LABEL_LINE),
        .module = label_of(places, origin->labels, TA_LABEL_MODULE),
        .growth = growth,
        .live = live,
        .place = leak_place_of(places, device, id),
    };
    return &out->leaks[out->leak_count++];
}

/* ---- From step to step ---- */

struct suspect {
    name_id origin;
    name_id site;
};

static int compare_origins(const void *left, const void *right) {
    return larger_first(((const struct suspect *)left)->origin,
                        ((const struct suspect *)right)->origin);
}

static struct trend trend_of(const struct analysis *analysis, const struct site_row *site) {
    struct trend trend = site->trend;
    trend_catch_up(&trend, analysis->steps, site->held);
    return trend;
}

/* For the `count` sites of one origin. */
static void judge(struct device_report *out, const struct analysis *analysis,
                  const struct device *device, const struct suspect *suspects, size_t count) {
    const struct places *places = &analysis->places;
    struct trend sum = {0};
    for (size_t i = 0; i < count; i++) {
        struct trend trend = trend_of(analysis, &device->sites[suspects[i].site]);
        trend_add(&sum, &trend);
    }
    if (trend_is_leak(&sum)) {
        add_leak(out, places, device, suspects->origin, sum.last - sum.first, sum.last);
        return;
    }
    /* The others' noise can hide one's leak. But a latecomer may only be taking over from them. */
    for (size_t i = 0; i < count; i++) {
        struct trend trend = trend_of(analysis, &device->sites[suspects[i].site]);
        if (trend_is_leak(&trend) && trend_held_at_halfway(&trend)) {
            add_leak(out, places, device, suspects->origin, trend.last - trend.first, trend.last);
        }
    }
}

static void judge_steps(struct report *report, struct device_report *out,
                        const struct analysis *analysis, const struct device *device) {
    struct suspect *suspects = report_array(report, device->site_count, sizeof *suspects);
    if (!suspects) {
        return;
    }
    size_t count = 0;
    for (name_id id = 0; id < device->site_count; id++) {
        if (device->sites[id].has_origin) {
            suspects[count++] = (struct suspect){device->sites[id].origin, id};
        }
    }
    qsort(suspects, count, sizeof *suspects, compare_origins);
    for (size_t first = 0, end = 1; first < count; end++) {
        if (end == count || suspects[first].origin != suspects[end].origin) {
            judge(out, analysis, device, suspects + first, end - first);
            first = end;
        }
    }
    out->has_repeated = true;
}

/* ---- From call to call ---- */

/* A record is often of one or two steps, in which the loops are over a model's layers. And it
 * starts late, so what seems to grow may be taking the place of buffers of unknown origin. */
static bool is_too_short_to_tell(const struct analysis *analysis, const struct device *device,
                                 size_t growth) {
    bool has_few_steps = analysis->steps > 0 && analysis->steps < FEWEST_STEPS;
    return analysis->is_imported && (has_few_steps || growth <= device->older_freed);
}

/* What follows the last step may be only a step that has not ended, whose buffers pile up. */
static bool has_left_its_steps(const struct device *device, size_t steps) {
    return device->last_serial - device->step_serial > 2 * (device->step_serial / steps);
}

/* `step` is 0 for the whole run, or else the last step, for what came after it. */
static void judge_calls(struct device_report *out, const struct analysis *analysis,
                        const struct device *device, size_t step) {
    /* A loop within one or two steps, as over an optimizer's weights, says nothing of what each
     * step leaves behind. */
    bool loops_can_tell = analysis->steps == 0 || has_left_its_steps(device, analysis->steps);
    uint64_t last_loop = 0;
    for (name_id id = 0; id < device->origin_count; id++) {
        const struct origin_row *row = &device->origins[id];
        if (row->step == step && origin_is_loop(row)) {
            last_loop = max_size(last_loop, row->first.allocations);
            out->has_repeated |= loops_can_tell;
        }
    }
    struct progress now = device_progress(device, &analysis->coverage);
    for (name_id id = 0; id < device->origin_count; id++) {
        if (device->origins[id].step != step) {
            continue;
        }
        struct origin_verdict verdict = origin_judge(&device->origins[id], &now, last_loop);
        if (verdict.finding == FOUND_GROWING &&
            is_too_short_to_tell(analysis, device, verdict.growth)) {
            verdict.finding = FOUND_NOTHING_SURE;
        }
        out->has_doubt |= verdict.finding == FOUND_NOTHING_SURE;
        if (verdict.finding == FOUND_GROWING) {
            struct leak *leak =
                add_leak(out, &analysis->places, device, id, verdict.growth, verdict.live);
            leak->unit = UNIT_CALL;
            leak->per_unit = verdict.per_call;
        }
    }
}

/* ---- What the searches for retainers found ---- */

static int compare_garbage(const void *left, const void *right) {
    const struct garbage *a = left;
    const struct garbage *b = right;
    int by_size = larger_first(a->held_at_peak, b->held_at_peak);
    return by_size != 0 ? by_size : strcmp(a->name, b->name);
}

static size_t held_at_peak(const struct places *places, const struct device *device,
                           struct leak_place place) {
    size_t held = 0;
    for (size_t i = 0; i < device->site_count; i++) {
        const struct site_row *site = &device->sites[i];
        if (site->has_origin && is_same_place(leak_place_of(places, device, site->origin), place)) {
            held += level_at(&site->at_peak, device->peak_epoch, site->held);
        }
    }
    return held;
}

static void take_searches(struct report *report, struct device_report *out,
                          const struct analysis *analysis, const struct device *device) {
    const struct searches *searches = &analysis->searches;
    const struct places *places = &analysis->places;
    bool *is_listed = report_array(report, searches->count, sizeof *is_listed);
    out->garbage = report_array(report, searches->count, sizeof *out->garbage);
    if (!is_listed || !out->garbage) {
        return;
    }
    for (size_t i = 0; i < out->leak_count; i++) {
        const struct search_row *row = searches_find(searches, out->leaks[i].place);
        if (row) {
            out->leaks[i].search = row->kept;
            is_listed[row - searches->rows] = true;
        }
    }
    for (size_t i = 0; i < searches->count; i++) {
        const struct search *search = &searches->rows[i].most_garbage;
        if (!is_listed[i] && search->bytes > 0 && search->place.device == device->number) {
            name_id line = search->place.line;
            out->garbage[out->garbage_count++] = (struct garbage){
                .name = names_text(&places->names, search->place.holder),
                .line = line == LABEL_UNSET ? NULL : names_text(&places->labels, line),
                .held_at_peak = held_at_peak(places, device, search->place),
                .search = *search};
        }
    }
    qsort(out->garbage, out->garbage_count, sizeof *out->garbage, compare_garbage);
}

void report_take_leaks(struct report *report, struct device_report *out,
                       const struct analysis *analysis, const struct device *device) {
    size_t steps = analysis->steps >= FEWEST_STEPS ? analysis->steps : 0;
    out->leaks = report_array(report, 2 * analysis->places.sites.count, sizeof *out->leaks);
    out->is_leaking = report_array(report, analysis->places.origins.count, sizeof(bool));
    if (!out->leaks || !out->is_leaking) {
        return;
    }
    if (steps > 0) {
        judge_steps(report, out, analysis, device);
    }
    if (steps == 0 || has_left_its_steps(device, steps)) {
        judge_calls(out, analysis, device, steps);
    }
    out->leak_count = merge_places(out->leaks, out->leak_count);
    qsort(out->leaks, out->leak_count, sizeof *out->leaks, compare_growth);
    for (size_t i = 0; steps > 0 && i < out->leak_count; i++) {
        if (out->leaks[i].unit == UNIT_STEP) {
            /* Rounded up, so that a slow leak does not read as none. */
            out->leaks[i].per_unit = (out->leaks[i].growth - 1) / (steps - 1) + 1;
        }
    }
    take_searches(report, out, analysis, device);
}

/* ---- Piles ---- */

/* Whether a level that is judged by the call has come down before. That of loading never has. */
static bool has_been_emptied(const struct origin_row *row) {
    size_t count = row->trend.steps >> row->trend.shift;
    bool has_fallen = count > 0 && row->held / 2 > row->trend.floors[count - 1];
    for (size_t i = 1; i < count; i++) {
        has_fallen |= row->trend.floors[i] < row->trend.floors[i - 1];
    }
    return has_fallen;
}

static size_t held_after_first_step(const struct analysis *analysis, const struct device *device,
                                    name_id origin) {
    size_t held = 0;
    for (size_t i = 0; i < device->site_count; i++) {
        const struct site_row *site = &device->sites[i];
        held += site->has_origin && site->origin == origin ? trend_of(analysis, site).first : 0;
    }
    return held;
}

void report_add_piles(struct device_report *out, const struct analysis *analysis,
                      const struct device *device) {
    bool has_steps = analysis->steps >= FEWEST_STEPS;
    size_t least = max_size(16 * MIB, device->live / 4);
    for (name_id id = 0; id < device->origin_count; id++) {
        const struct origin_row *row = &device->origins[id];
        if (row->held >= least && row->buffers >= FEWEST_CALLS && row->last_free != 0 &&
            !out->is_leaking[id] &&
            (has_steps ? row->held / 2 > held_after_first_step(analysis, device, id)
                       : has_been_emptied(row))) {
            struct leak *pile = add_leak(out, &analysis->places, device, id, 0, row->held);
            pile->unit = has_steps ? UNIT_STEP : UNIT_CALL;
        }
    }
}
