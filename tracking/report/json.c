#include "tracking/report/report.h"
#include "tracking/report/text.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *separator(size_t index) { return index > 0 ? "," : ""; }
static const char *boolean(bool value) { return value ? "true" : "false"; }

static void write_field(struct text *out, const char *before, const char *key, const char *text) {
    text_printf(out, "%s\"%s\": %s", before, key, text ? "" : "null");
    if (text) {
        text_json_string(out, text);
    }
}

static void write_number(struct text *out, const char *before, const char *key, bool is_known,
                         size_t number) {
    text_printf(out, "%s\"%s\": %s", before, key, is_known ? "" : "null");
    if (is_known) {
        text_printf(out, "%zu", number);
    }
}

static void write_names(struct text *out, struct name_list list) {
    text_printf(out, "[");
    for (size_t i = 0; i < list.count; i++) {
        text_printf(out, "%s", i > 0 ? ", " : "");
        text_json_string(out, list.names[i]);
    }
    text_printf(out, "]");
}

static void write_labels(struct text *out, const char *const *labels) {
    for (size_t i = 0; i < LABEL_KINDS; i++) {
        write_field(out, i > 0 ? ", " : "", label_keys[i], labels[i]);
    }
}

/* ---- A device's lists have an object on each line. ---- */

#define NEXT_FIELD ",\n      "

static void begin_list(struct text *out, const char *key) {
    text_printf(out, NEXT_FIELD "\"%s\": [", key);
}

static void begin_row(struct text *out, size_t index) {
    text_printf(out, "%s\n        {", separator(index));
}

static void end_list(struct text *out, size_t count) {
    text_printf(out, "%s]", count > 0 ? "\n      " : "");
}

static void write_holdings(struct text *out, struct holdings holdings) {
    for (size_t i = 0; i < holdings.count; i++) {
        begin_row(out, i);
        write_field(out, "", "name", holdings.items[i].name);
        text_printf(out, ", \"bytes\": %zu}", holdings.items[i].bytes);
    }
    end_list(out, holdings.count);
}

static void write_peak(struct text *out, const struct device_report *device) {
    text_printf(out, "\n      \"peak_bytes\": %zu,\n      \"peak_op\": ", device->peak);
    write_names(out, device->peak_op);
    text_printf(out, ",\n      \"peak_step\": %zu,\n      \"peak_labels\": {", device->peak_step);
    write_labels(out, device->peak_labels);
    text_printf(out, "}");
    begin_list(out, "live_at_peak");
    write_holdings(out, device->live_at_peak[TA_LABEL_NONE]);
    text_printf(out, ",\n      \"live_at_peak_by\": {");
    for (size_t i = 0; i < LABEL_KINDS; i++) {
        text_printf(out, "%s\"%s\": [", i > 0 ? ", " : "", label_keys[i]);
        write_holdings(out, device->live_at_peak[i + 1]);
    }
    text_printf(out, ", \"source\": [");
    write_holdings(out, device->sources_at_peak);
    text_printf(out, ", \"role\": [");
    write_holdings(out, device->roles_at_peak);
    text_printf(out, ", \"block\": [");
    write_holdings(out, device->blocks_at_peak);
    text_printf(out, "}");
    begin_list(out, "sites_at_peak");
    for (size_t i = 0; i < device->site_count; i++) {
        begin_row(out, i);
        text_printf(out, "\"path\": ");
        write_names(out, device->sites[i].path);
        text_printf(out, ", ");
        write_labels(out, device->sites[i].labels);
        text_printf(out, ", \"bytes\": %zu}", device->sites[i].bytes);
    }
    end_list(out, device->site_count);
}

static void write_shape(struct text *out, struct shape shape) {
    text_printf(out, ", \"shape\": %s", shape.extents ? "[" : "null");
    if (shape.extents) {
        for (size_t i = 0; i < shape.rank; i++) {
            text_printf(out, "%s%" PRId64, i > 0 ? ", " : "", shape.extents[i]);
        }
        text_printf(out, "]");
    }
}

static void write_buffers(struct text *out, const char *key, struct buffer_list list,
                          bool with_counts) {
    begin_list(out, key);
    for (size_t i = 0; i < list.count; i++) {
        const struct buffer_figures *buffer = &list.items[i];
        begin_row(out, i);
        text_printf(out, "\"bytes\": %zu", buffer->bytes);
        write_field(out, ", ", "name", buffer->name);
        write_shape(out, buffer->shape);
        write_field(out, ", ", "dtype", buffer->dtype);
        write_field(out, ", ", "role", buffer->role);
        write_field(out, ", ", "op", buffer->op);
        write_field(out, ", ", "line", buffer->line);
        write_field(out, ", ", "module", buffer->module);
        write_field(out, ", ", "library_line", buffer->library_line);
        if (with_counts) {
            text_printf(out, ", \"count\": %zu", buffer->count);
        }
        text_printf(out, "}");
    }
    end_list(out, list.count);
}

static void write_op_figure(struct text *out, const char *key, size_t figure) {
    write_number(out, ", ", key, figure != UNKNOWN_FIGURE, figure);
}

static void write_ops(struct text *out, const struct device_report *device) {
    begin_list(out, "ops");
    for (size_t i = 0; i < device->op_count; i++) {
        const struct op_figures *op = &device->ops[i];
        begin_row(out, i);
        write_field(out, "", "name", op->name);
        write_op_figure(out, "calls", op->calls);
        text_printf(out, ", \"total_bytes\": %zu", op->total);
        write_op_figure(out, "peak_bytes", op->peak);
        write_op_figure(out, "scratch_bytes", op->scratch);
        write_op_figure(out, "retained_bytes", op->retained);
        text_printf(out, "}");
    }
    end_list(out, device->op_count);
}

static void write_steps(struct text *out, const struct device_report *device) {
    begin_list(out, "steps");
    for (size_t i = 0; i < device->step_count; i++) {
        const struct step *step = &device->steps[i].step;
        begin_row(out, i);
        text_printf(out, "\"step\": %zu, \"count\": %zu, \"peak_bytes\": %zu, \"peak_op\": ",
                    step->first, step->count, step->peak);
        write_names(out, device->steps[i].peak_op);
        if (device->knows_reserved) {
            text_printf(out, ", \"peak_reserved_bytes\": %zu", step->peak_reserved);
        }
        text_printf(out, ", \"live_bytes\": %zu}", step->live);
    }
    end_list(out, device->step_count);
}

static void write_leaks(struct text *out, const struct device_report *device) {
    begin_list(out, "leaks");
    for (size_t i = 0; i < device->leak_count; i++) {
        const struct leak *leak = &device->leaks[i];
        begin_row(out, i);
        write_field(out, "", "name", leak->name);
        write_field(out, ", ", "line", leak->line);
        write_field(out, ", ", "module", leak->module);
        write_field(out, ", ", "unit", unit_names[leak->unit]);
        text_printf(out, ", \"growth_bytes\": %zu, \"bytes_per_step\": %zu, \"live_bytes\": %zu, ",
                    leak->growth, leak->per_unit, leak->live);
        report_json_search(out, &leak->search, leak->live);
        text_printf(out, "}");
    }
    end_list(out, device->leak_count);
    begin_list(out, "garbage");
    for (size_t i = 0; i < device->garbage_count; i++) {
        const struct garbage *garbage = &device->garbage[i];
        begin_row(out, i);
        write_field(out, "", "name", garbage->name);
        write_field(out, ", ", "line", garbage->line);
        text_printf(out, ", \"live_at_peak_bytes\": %zu, ", garbage->held_at_peak);
        report_json_search(out, &garbage->search, 0);
        text_printf(out, "}");
    }
    end_list(out, device->garbage_count);
}

static void write_advice(struct text *out, const struct device_report *device) {
    begin_list(out, "advice");
    for (size_t i = 0; i < device->advice_count; i++) {
        const struct advice *advice = &device->advice[i];
        begin_row(out, i);
        write_field(out, "", "kind", advice->kind);
        write_field(out, ", ", "text", advice->text);
        text_printf(out, ", \"saved_bytes\": %zu, \"peak_bytes\": %zu}",
                    device->peak - advice->peak, advice->peak);
    }
    end_list(out, device->advice_count);
}

static void write_cause(struct text *out, const struct failure *failure) {
    static const char *const causes[CAUSES] = {[CAUSE_REQUEST] = "request",
                                               [CAUSE_LIVE_BUFFERS] = "live tensors",
                                               [CAUSE_FRAGMENTATION] = "fragmentation",
                                               [CAUSE_OTHER_USERS] = "other users"};
    const struct headroom *headroom = &failure->headroom;
    char bytes[EXPLANATION_BYTES] = "";
    struct text explanation = text_in(bytes, sizeof bytes);
    report_explain_failure(&explanation, failure);
    write_number(out, NEXT_FIELD, "reserved_bytes", headroom->is_known, headroom->reserved);
    write_number(out, ", ", "idle_bytes", headroom->is_known, headroom_idle(headroom));
    write_number(out, ", ", "free_bytes", headroom->is_known, headroom->free);
    write_number(out, ", ", "capacity_bytes", headroom->capacity > 0, headroom->capacity);
    write_field(out, NEXT_FIELD, "cause", causes[failure_cause(failure)]);
    write_field(out, ", ", "explanation", bytes[0] ? bytes : NULL);
}

static void write_failure(struct text *out, const struct failure_figures *failed) {
    const struct failure *failure = &failed->failure;
    if (failure->count == 0) {
        text_printf(out,
                    NEXT_FIELD "\"failed_request\": null" NEXT_FIELD "\"out_of_memory\": null");
        return;
    }
    text_printf(out, NEXT_FIELD "\"failed_request\": {\"bytes\": %zu, \"op\": ", failure->bytes);
    write_names(out, failed->op);
    text_printf(out, "}" NEXT_FIELD "\"out_of_memory\": {\"count\": %zu, \"went_on\": %s, ",
                failure->count, boolean(failed->went_on));
    write_labels(out, failed->labels);
    text_printf(out, ", \"live_bytes\": %zu", failure->live);
    write_cause(out, failure);
    begin_list(out, "holders");
    write_holdings(out, failed->by_op);
    begin_list(out, "holders_by_line");
    write_holdings(out, failed->by_line);
    text_printf(out, "}");
}

static void write_device(struct text *out, const struct device_report *device) {
    text_printf(out, "\n    \"%s\": {", device->name);
    write_peak(out, device);
    write_buffers(out, "largest_at_peak", device->largest, false);
    write_buffers(out, "largest_folded", device->folded, true);
    write_number(out, NEXT_FIELD, "peak_reserved_bytes", device->knows_reserved,
                 device->peak_reserved);
    write_ops(out, device);
    write_steps(out, device);
    write_leaks(out, device);
    write_advice(out, device);
    text_printf(out, NEXT_FIELD "\"live_bytes\": %zu", device->live);
    write_number(out, NEXT_FIELD, "reserved_bytes", device->knows_reserved, device->reserved);
    write_failure(out, &device->failed);
    text_printf(out, "\n    }");
}

/* ---- The process ---- */

static void write_sample(struct text *out, const char *key, const struct sample *sample) {
    struct rss_parts parts = rss_parts_of(sample);
    text_printf(
        out,
        ",\n    \"%s\": {\"rss_bytes\": %zu, \"tracked_bytes\": %zu, \"pooled_bytes\": %zu, "
        "\"shared_bytes\": %zu, \"file_bytes\": %zu, \"unseen_bytes\": %zu}",
        key, sample->rss, sample->tracked, parts.pooled, sample->shared, sample->file,
        parts.unseen);
}

static void write_process(struct text *out, const struct report *report) {
    const struct coverage *coverage = &report->coverage;
    const struct growth *growth = &report->growth;
    text_printf(out, ",\n  \"process\": %s", coverage->count > 0 ? "{" : "null");
    if (coverage->count > 0) {
        text_printf(out, "\n    \"peak_rss_bytes\": %zu", coverage->peak_rss);
        text_printf(out,
                    ",\n    \"imports_bytes\": %zu, \"file_growth_bytes\": %zu, "
                    "\"growth_bytes\": %zu, \"unexplained_bytes\": %zu",
                    growth->imports, growth->files, growth->rest, growth->unexplained);
        text_printf(out, ", \"has_untouched_pages\": %s", boolean(growth->has_untouched));
        write_sample(out, "start", &coverage->start);
        write_sample(out, "highest", &coverage->highest);
        write_sample(out, "end", &coverage->end);
        text_printf(out, "\n  }");
    }
}

static void write_verdict(struct text *out, const struct verdict *verdict) {
    static const char *const keys[MEMORY_KINDS] = {"tracked", "untracked", "shared", "children"};
    const char *unsure[MEMORY_KINDS];
    struct name_list not_checked = {unsure, 0};
    text_printf(out, ",\n  \"verdict\": {\"nothing_grows\": %s, \"growing\": [",
                boolean(verdict_is_that_nothing_grows(verdict)));
    for (size_t i = 0, listed = 0; i < MEMORY_KINDS; i++) {
        if (verdict->of[i].finding == FOUND_GROWING) {
            text_printf(out, "%s{\"memory\": \"%s\", \"growth_bytes\": %zu}",
                        listed++ > 0 ? ", " : "", keys[i], verdict->of[i].growth);
        } else if (verdict->of[i].finding == FOUND_NOTHING_SURE) {
            unsure[not_checked.count++] = keys[i];
        }
    }
    text_printf(out, "], \"not_checked\": ");
    write_names(out, not_checked);
    text_printf(out, ", \"in_job\": %s}", boolean(verdict->in_job));
}

static void write_warnings(struct text *out, const struct report *report) {
    const char *warnings[2];
    struct name_list list = {warnings, 0};
    if (report->warning) {
        warnings[list.count++] = report->warning;
    }
    if (report->shortfall[0]) {
        warnings[list.count++] = report->shortfall;
    }
    write_names(out, list);
}

static void write_dropped(struct text *out, const struct report *report) {
    const struct dropped *dropped = &report->dropped;
    text_printf(out, ",\n  \"dropped\": %s", dropped->is_any ? "{" : "null");
    if (dropped->is_any) {
        text_printf(out, "\"event_count\": %" PRIu64 ", \"step_count\": %zu", dropped->events,
                    dropped->steps);
        write_field(out, ", ", "text", report->dropped_text);
        text_printf(out, "}");
    }
}

static void write_opening(struct text *out, const struct report *report) {
    text_printf(out, "{\n  \"version\": %d", REPORT_VERSION);
    write_number(out, ",\n  ", "rank", report->rank >= 0, (size_t)report->rank);
    text_printf(out, ",\n  \"warnings\": ");
    write_warnings(out, report);
    text_printf(out, ",\n  \"step_count\": %zu,\n  \"event_count\": %" PRIu64, report->steps,
                report->events);
    write_dropped(out, report);
    write_process(out, report);
    text_printf(out, ",\n  \"unseen\": ");
    write_names(out, report->unseen);
    write_verdict(out, &report->verdict);
}

static char *finish_with_devices(struct text *out, const struct report *report,
                                 void (*write)(struct text *, const struct device_report *)) {
    text_printf(out, ",\n  \"devices\": {");
    for (size_t i = 0; i < report->device_count; i++) {
        text_printf(out, "%s", separator(i));
        write(out, &report->devices[i]);
    }
    text_printf(out, "\n  }\n}\n");
    return text_finish(out);
}

char *report_json(const struct report *report) {
    struct text out = {0};
    write_opening(&out, report);
    return finish_with_devices(&out, report, write_device);
}

/* ---- The present moment ---- */

static void write_largest(struct text *out, const char *before, const char *key,
                          struct holdings holdings) {
    text_printf(out, "%s\"%s\": [", before, key);
    write_holdings(out, (struct holdings){holdings.items, min_size(holdings.count, MAX_LARGEST)});
}

static void write_current_device(struct text *out, const struct device_report *device) {
    const struct current_figures *current = &device->current;
    text_printf(out, "\n    \"%s\": {\n      \"live_bytes\": %zu", device->name, device->live);
    text_printf(out, ", \"peak_bytes\": %zu, \"recent_peak_bytes\": %zu", device->peak,
                current->recent_peak);
    write_number(out, NEXT_FIELD, "reserved_bytes", device->knows_reserved, device->reserved);
    write_number(out, ", ", "peak_reserved_bytes", device->knows_reserved, device->peak_reserved);
    write_largest(out, NEXT_FIELD "\"live_by\": {", "op", current->by_op);
    write_largest(out, ", ", "line", current->by_line);
    write_largest(out, ", ", "module", current->by_module);
    write_largest(out, ", ", "role", current->by_role);
    text_printf(out, "}");
    write_leaks(out, device);
    write_failure(out, &device->failed);
    text_printf(out, "\n    }");
}

char *report_current_json(const struct report *report, bool is_over) {
    struct text out = {0};
    write_opening(&out, report);
    text_printf(&out, ",\n  \"time_ns\": %" PRIu64 ", \"is_over\": %s", report->time,
                boolean(is_over));
    return finish_with_devices(&out, report, write_current_device);
}
