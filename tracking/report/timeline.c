/* The timeline as JSON. docs/json.md describes it. */
#include "tracking/report/report.h"
#include "tracking/report/text.h"

#include <inttypes.h>
#include <stdlib.h>

struct writer {
    struct text *out;
    const struct report *report;
    const struct device_report *device;
    size_t *numbers; /* for each name that is used, its place in the list plus one; or else 0 */
    size_t name_count;
    size_t role_count;
};

static const char *separator(size_t index) { return index > 0 ? "," : ""; }

static void list_new_holders(struct writer *writer, const struct holders *holders) {
    for (size_t k = 0; k < MAX_HOLDERS && holders->held[k] > 0; k++) {
        if (writer->numbers[holders->ids[k]] == 0) {
            text_printf(writer->out, "%s", separator(writer->name_count));
            text_json_string(writer->out, writer->report->names[holders->ids[k]]);
            writer->numbers[holders->ids[k]] = ++writer->name_count;
        }
    }
}

static void write_names(struct writer *writer) {
    const struct device_report *device = writer->device;
    text_printf(writer->out, "\"names\": [");
    for (size_t i = 0; i < device->point_count; i++) {
        list_new_holders(writer, &device->points[i].holders);
    }
    for (size_t i = 0; i < device->reading_count; i++) {
        list_new_holders(writer, &device->readings[i].point.holders);
    }
    text_printf(writer->out, "], \"roles\": [");
    for (size_t i = 0; i < PLOTTED_ROLES && device->plotted_roles[i]; i++) {
        text_printf(writer->out, "%s", separator(writer->role_count++));
        text_json_string(writer->out, device->plotted_roles[i]);
    }
    text_printf(writer->out, "]");
}

static void write_time(const struct writer *writer, const char *key, uint64_t time) {
    if (writer->report->time > 0) {
        text_printf(writer->out, ",\"%s\":%" PRIu64, key, time);
    }
}

/* Leaves the object open. */
static void write_point(const struct writer *writer, size_t index, const struct point *point) {
    struct text *out = writer->out;
    text_printf(out, "%s\n{\"event\":%" PRIu64 ",\"step\":%zu,\"bytes\":%zu,\"rss_bytes\":%zu,",
                separator(index), point->event, point->step, point->bytes,
                point->rss ? point->rss : writer->report->coverage.start.rss);
    if (writer->device->knows_reserved) {
        text_printf(out, "\"reserved_bytes\":%zu,", point->reserved);
    }
    for (size_t k = 0; k < writer->role_count; k++) {
        text_printf(out, "%s%zu%s", k == 0 ? "\"by_role\":[" : ",", point->roles.bytes[k],
                    k + 1 == writer->role_count ? "]," : "");
    }
    text_printf(out, "\"held\":[");
    for (size_t k = 0; k < MAX_HOLDERS && point->holders.held[k] > 0; k++) {
        text_printf(out, "%s[%zu,%zu]", separator(k), writer->numbers[point->holders.ids[k]] - 1,
                    point->holders.held[k]);
    }
    text_printf(out, "]");
    write_time(writer, "time_ns", point->time);
}

static void write_text(struct text *out, const char *key, const char *text) {
    text_printf(out, ",\"%s\":%s", key, text ? "" : "null");
    if (text) {
        text_json_string(out, text);
    }
}

static void write_parts(struct text *out, const struct device_report *device) {
    text_printf(out, "\"at_peak\": [");
    for (size_t i = 0, written = 0; i < device->part_count; i++) {
        const struct part *part = &device->parts[i];
        if (part->bytes > 0) {
            text_printf(out, "%s\n{\"bytes\":%zu", separator(written++), part->bytes);
            write_text(out, "role", part->role);
            write_text(out, "block", part->block);
            write_text(out, "module", part->module);
            write_text(out, "op", part->op);
            text_printf(out, "}");
        }
    }
    text_printf(out, "]");
}

static void write_device(struct writer *writer) {
    struct text *out = writer->out;
    const struct device_report *device = writer->device;
    text_printf(out, "\n\"%s\": {", device->name);
    write_names(writer);
    text_printf(out, ", \"points\": [");
    for (size_t i = 0; i < device->point_count; i++) {
        write_point(writer, i, &device->points[i]);
        text_printf(out, "}");
    }
    text_printf(out, "], \"readings\": [");
    for (size_t i = 0; i < device->reading_count; i++) {
        write_point(writer, i, &device->readings[i].point);
        write_time(writer, "until_ns", device->readings[i].until);
        text_printf(out, "}");
    }
    text_printf(out, "], \"step_ends\": [");
    for (size_t i = 0; i < device->step_count; i++) {
        const struct step *step = &device->steps[i].step;
        text_printf(out, "%s\n{\"step\":%zu,\"event\":%" PRIu64, separator(i),
                    step->first + step->count - 1, step->event);
        write_time(writer, "time_ns", step->time);
        text_printf(out, "}");
    }
    text_printf(out, "], ");
    write_parts(out, device);
    text_printf(out, "}");
}

/* Each paragraph is one line. */
static void write_prose(struct text *out, const char *key, const struct report *report,
                        void (*write)(struct text *, const struct report *, size_t width)) {
    struct text prose = {0};
    write(&prose, report, SIZE_MAX);
    write_text(out, key, prose.bytes && !prose.failed ? prose.bytes : "");
    out->failed |= prose.failed;
    free(prose.bytes);
}

char *report_timeline(const struct report *report) {
    struct text out = {0};
    text_printf(&out, "{\"version\": %d, \"duration_ns\": ", REPORT_VERSION);
    if (report->time > 0) {
        text_printf(&out, "%" PRIu64, report->time);
    }
    text_printf(&out, "%s", report->time > 0 ? "" : "null");
    write_prose(&out, "coverage", report, report_write_opening);
    write_prose(&out, "verdict", report, report_write_verdict);
    text_printf(&out, ", \"devices\": {");
    for (size_t i = 0; i < report->device_count && !out.failed; i++) {
        struct writer writer = {.out = &out, .report = report, .device = &report->devices[i]};
        writer.numbers = calloc(report->name_count, sizeof *writer.numbers);
        out.failed = writer.numbers == NULL;
        if (writer.numbers) {
            text_printf(&out, "%s", separator(i));
            write_device(&writer);
        }
        free(writer.numbers);
    }
    text_printf(&out, "}}\n");
    return text_finish(&out);
}
