#include "tracking/report/report.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const label_keys[LABEL_KINDS] = {"module", "line", "phase", "forward_op",
                                             "library_line"};
const char *const unit_names[UNITS] = {"step", "call"};

/* ---- Orders. Ties never depend on addresses, so a trace gives the very same report. ---- */

static int compare_ops(const void *left, const void *right) {
    const struct op_figures *a = left;
    const struct op_figures *b = right;
    if (a->peak != b->peak) {
        return larger_first(a->peak, b->peak);
    }
    return a->total != b->total ? larger_first(a->total, b->total) : strcmp(a->name, b->name);
}

static int compare_sites(const void *left, const void *right) {
    const struct site_figures *a = left;
    const struct site_figures *b = right;
    return a->bytes != b->bytes ? larger_first(a->bytes, b->bytes) : larger_first(b->id, a->id);
}

/* ---- Names ---- */

static struct name_list names_of_nest(struct report *report, const struct nest *nest) {
    struct name_list list = {report_array(report, nest->depth, sizeof(char *)), 0};
    for (size_t i = nest->depth; list.names && i-- > 0;) {
        list.names[list.count++] = report->names[nest->names[i]];
    }
    return list;
}

static struct name_list names_of_path(struct report *report, const struct places *places,
                                      name_id id) {
    const struct path *path = path_of(places, id);
    struct name_list list = {report_array(report, path->depth, sizeof(char *)), path->depth};
    for (; list.names && path->depth > 0; path = path_of(places, path->parent)) {
        list.names[path->depth - 1] = report->names[path->name];
    }
    return list;
}

static void take_labels(const char **texts, const struct places *places, const struct site *site) {
    for (size_t i = 0; i < LABEL_KINDS; i++) {
        name_id label = site->labels[i];
        texts[i] = label == LABEL_UNSET ? NULL : names_text(&places->labels, label);
    }
}

/* ---- A device ---- */

/* A copy of the device's rows, one for each name, with the open scopes folded in. */
static struct row *settled_rows(struct report *report, const struct analysis *analysis,
                                const struct device *device) {
    struct row *rows = report_array(report, report->name_count, sizeof *rows);
    if (!rows || device->row_count == 0) {
        return rows;
    }
    memcpy(rows, device->rows, min_size(device->row_count, report->name_count) * sizeof *rows);
    for (const struct scope *scope = analysis->open_scopes; scope; scope = scope->next_open) {
        for (const struct account *account = scope_accounts(scope); account;
             account = account->next) {
            if (account->device == device) {
                row_add_call(&rows[scope->name], scope, &account->usage);
            }
        }
    }
    return rows;
}

static void take_ops(struct report *report, struct device_report *out,
                     const struct analysis *analysis, const struct device *device) {
    const struct row *rows = settled_rows(report, analysis, device);
    struct holding *holders = report_array(report, report->name_count, sizeof *holders);
    out->ops = report_array(report, report->name_count, sizeof *out->ops);
    if (!rows || !holders || !out->ops) {
        return;
    }
    for (name_id id = 0; id < report->name_count; id++) {
        const struct row *row = &rows[id];
        size_t held = level_at(&row->at_peak, device->peak_epoch, row->held);
        holders[id] = (struct holding){report->names[id], held};
        if (id < analysis->calls_capacity && analysis->calls[id] > 0) {
            struct op_figures *op = &out->ops[out->op_count++];
            *op = (struct op_figures){.name = report->names[id],
                                      .calls = analysis->calls[id],
                                      .total = row->total,
                                      .peak = row->any_call.peak,
                                      .scratch = row->any_call.scratch,
                                      .retained = row->any_call.retained,
                                      .held_at_peak = held,
                                      .outermost = row->outermost};
            if (analysis->is_imported) {
                op->calls = op->peak = op->scratch = op->retained = UNKNOWN_FIGURE;
            }
        }
    }
    out->live_at_peak[TA_LABEL_NONE] = holdings_ranked(holders, report->name_count);
    qsort(out->ops, out->op_count, sizeof *out->ops, compare_ops);
}

static void take_sites(struct report *report, struct device_report *out,
                       const struct places *places, const struct device *device) {
    size_t count = min_size(device->site_count, places->sites.count);
    out->sites = report_array(report, count, sizeof *out->sites);
    if (!out->sites) {
        return;
    }
    for (name_id id = 0; id < count; id++) {
        const struct site_row *row = &device->sites[id];
        size_t bytes = level_at(&row->at_peak, device->peak_epoch, row->held);
        if (bytes > 0) {
            struct site_figures *site = &out->sites[out->site_count++];
            site->path = names_of_path(report, places, site_of(places, id)->path);
            take_labels(site->labels, places, site_of(places, id));
            site->bytes = bytes;
            site->id = id;
        }
    }
    qsort(out->sites, out->site_count, sizeof *out->sites, compare_sites);
}

static void group_sites(struct report *report, struct device_report *out,
                        const struct places *places, ta_label label) {
    /* Weights are most of many peaks, and "(none)" would not say why they have no label. */
    size_t before = places->labels.count;
    struct holding *groups = report_array(report, before + 1, sizeof *groups);
    if (!groups) {
        return;
    }
    for (size_t i = 0; i < out->site_count; i++) {
        const struct site_figures *site = &out->sites[i];
        name_id text = site_of(places, site->id)->labels[label - 1];
        bool inherited = site->id == SITE_BEFORE_PROFILE;
        struct holding *group = &groups[inherited ? before : text];
        group->name =
            inherited ? report->names[NAME_BEFORE_PROFILE] : names_text(&places->labels, text);
        group->bytes += site->bytes;
    }
    out->live_at_peak[label] = holdings_ranked(groups, before + 1);
}

static void take_sources(struct report *report, struct device_report *out,
                         const struct device *device) {
    static const char *const names[SOURCES] = {"tensor", "malloc", "mapped", "(other)"};
    struct holding *sources = report_array(report, SOURCES, sizeof *sources);
    if (!sources) {
        return;
    }
    sources[0] = (struct holding){names[0], device->peak};
    for (size_t i = 1; i < SOURCES; i++) {
        const struct level *level = &device->sources[i];
        sources[i].name = names[i];
        sources[i].bytes = level_at(&level->at_peak, device->peak_epoch, level->held);
        assert(sources[i].bytes <= sources[0].bytes);
        sources[0].bytes -= sources[i].bytes;
    }
    out->sources_at_peak = holdings_ranked(sources, SOURCES);
}

static void take_history(struct report *report, struct device_report *out,
                         const struct places *places, const struct device *device) {
    out->steps = report_array(report, device->steps.count, sizeof *out->steps);
    out->points = report_array(report, device->timeline.count + 1, sizeof *out->points);
    if (!out->steps || !out->points) {
        return;
    }
    for (; out->step_count < device->steps.count; out->step_count++) {
        struct step step = device->steps.entries[out->step_count];
        out->steps[out->step_count] =
            (struct step_figures){step, names_of_path(report, places, step.peak_path)};
    }
    memcpy(out->points, device->timeline.points, device->timeline.count * sizeof *out->points);
    device_last_point(device, &out->points[device->timeline.count]);
    out->point_count = device->timeline.count + 1;
}

static void take_readings(struct report *report, struct device_report *out,
                          const struct analysis *analysis, const struct device *device) {
    const struct readings *readings = &device->readings;
    out->readings = report_array(report, readings->count + 1, sizeof *out->readings);
    if (!out->readings) {
        return;
    }
    memcpy(out->readings, readings->items, readings->count * sizeof *out->readings);
    out->readings[readings->count] = device_reading(device, analysis_now(analysis), analysis->time);
    out->readings[readings->count].point.roles = readings->later;
    out->reading_count = readings->count + 1;
}

static struct holdings take_holders(struct report *report, const struct holders *holders,
                                    const struct names *names) {
    struct holding *items = report_array(report, MAX_HOLDERS, sizeof *items);
    for (size_t i = 0; items && i < MAX_HOLDERS; i++) {
        items[i] = (struct holding){names_text(names, holders->ids[i]), holders->held[i]};
    }
    return items ? holdings_ranked(items, MAX_HOLDERS) : (struct holdings){0};
}

static void take_failure(struct report *report, struct failure_figures *out,
                         const struct places *places, const struct device *device) {
    const struct failure *failure = &device->failure;
    out->failure = *failure;
    out->op = names_of_nest(report, &device->failed_nest);
    take_labels(out->labels, places, &failure->site);
    out->by_op = take_holders(report, &failure->by_op, &places->names);
    out->by_line = take_holders(report, &failure->by_line, &places->labels);
    out->went_on = device->last_serial > failure->last_serial;
}

static void take_totals(struct report *report, struct device_report *out,
                        const struct analysis *analysis, const struct device *device) {
    const struct places *places = &analysis->places;
    out->name = device->name;
    out->is_gpu = device->id.kind == TA_MEMORY_DEVICE;
    out->live = device->live;
    out->peak = device->peak;
    out->peak_step = device->peak_step;
    out->peak_op = names_of_nest(report, &device->peak_nest);
    take_labels(out->peak_labels, places, site_of(places, device->peak_site));
    take_failure(report, &out->failed, places, device);
    /* If more was alive than reserved, some of the device's allocators have not reported theirs. */
    out->knows_reserved = device->knows_reserved && device->peak_reserved >= device->peak;
    out->reserved = device->reserved;
    out->peak_reserved = device->peak_reserved;
}

static void take_all_else(struct report *report, struct device_report *out,
                          const struct analysis *analysis, const struct device *device) {
    const struct places *places = &analysis->places;
    take_ops(report, out, analysis, device);
    take_sites(report, out, places, device);
    for (unsigned label = 1; label <= LABEL_KINDS; label++) {
        group_sites(report, out, places, label);
    }
    take_sources(report, out, device);
    take_history(report, out, places, device);
    take_readings(report, out, analysis, device);
    report_take_buffers(report, out, analysis, device);
    report_take_leaks(report, out, analysis, device);
    report_take_advice(report, out, analysis, device);
}

static void take_dropped(struct report *report, const struct analysis *analysis) {
    report->dropped = analysis->dropped;
    if (analysis->dropped.is_any) {
        (void)snprintf(
            report->dropped_text, sizeof report->dropped_text,
            "To keep to its limit, the trace has dropped the first %" PRIu64 " of its %" PRIu64
            " events. Peaks, holders, ops and leaks still cover the whole run. The timeline and "
            "the earlier steps are coarser, a peak among those events gets no advice, and exports "
            "have only the later events.",
            analysis->dropped.events, analysis->events);
    }
}

typedef void device_taker(struct report *report, struct device_report *out,
                          const struct analysis *analysis, const struct device *device);

static bool take(struct report *report, const struct analysis *analysis, device_taker *take_more) {
    *report = (struct report){.rank = -1,
                              .events = analysis->events,
                              .steps = analysis->steps,
                              .time = analysis->time,
                              .is_imported = analysis->is_imported,
                              .coverage = analysis->coverage,
                              .name_count = analysis->places.names.count};
    take_dropped(report, analysis);
    if (analysis->missed > 0) {
        (void)snprintf(report->shortfall, sizeof report->shortfall,
                       "the figures may be too low: the profiler had no memory to record %" PRIu64
                       " of the buffers",
                       analysis->missed);
    }
    report->names = report_array(report, report->name_count, sizeof(char *));
    report->devices = report_array(report, analysis->device_count, sizeof *report->devices);
    if (!report->names || !report->devices) {
        return false;
    }
    for (name_id id = 0; id < report->name_count; id++) {
        report->names[id] = names_text(&analysis->places.names, id);
    }
    for (const struct device *device = analysis->devices; device; device = device->next) {
        struct device_report *out = &report->devices[report->device_count++];
        take_totals(report, out, analysis, device);
        take_more(report, out, analysis, device);
    }
    report_take_verdict(report, analysis);
    return !report->failed;
}

bool report_take(struct report *report, const struct analysis *analysis) {
    return take(report, analysis, take_all_else);
}

bool report_take_current(struct report *report, const struct analysis *analysis) {
    return take(report, analysis, report_take_current_device);
}
