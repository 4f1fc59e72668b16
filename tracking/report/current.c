/* The figures of the present moment, for a reader that asks again and again. They leave out all
 * that looks back, such as the peak's buffers, the steps and the advice, so that their cost does
 * not grow with the length of the run. */
#include "tracking/report/report.h"

static struct holdings take_by_op(struct report *report, const struct device *device) {
    size_t count = min_size(device->row_count, report->name_count);
    struct holding *items = report_array(report, report->name_count, sizeof *items);
    if (!items) {
        return (struct holdings){0};
    }
    for (name_id id = 0; id < count; id++) {
        items[id] = (struct holding){report->names[id], device->rows[id].held};
    }
    return holdings_ranked(items, count);
}

static struct holdings take_by_label(struct report *report, const struct places *places,
                                     const struct device *device, ta_label label) {
    size_t before = places->labels.count; /* the entry for what is older than the profile */
    struct holding *items = report_array(report, before + 1, sizeof *items);
    if (!items) {
        return (struct holdings){0};
    }
    for (name_id id = 0; id < min_size(device->site_count, places->sites.count); id++) {
        name_id text = site_of(places, id)->labels[label - 1];
        bool inherited = id == SITE_BEFORE_PROFILE;
        struct holding *item = &items[inherited ? before : text];
        item->name =
            inherited ? report->names[NAME_BEFORE_PROFILE] : names_text(&places->labels, text);
        item->bytes += device->sites[id].held;
    }
    return holdings_ranked(items, before + 1);
}

void report_take_current_device(struct report *report, struct device_report *out,
                                const struct analysis *analysis, const struct device *device) {
    const struct places *places = &analysis->places;
    out->current = (struct current_figures){
        .recent_peak = device->recent_peak,
        .by_op = take_by_op(report, device),
        .by_line = take_by_label(report, places, device, TA_LABEL_LINE),
        .by_module = take_by_label(report, places, device, TA_LABEL_MODULE),
        .by_role = report_live_roles(report, analysis, device),
    };
    report_take_leaks(report, out, analysis, device);
}
