/* How memory went over the run: the steps, what keeps growing, and the process as a whole. */
#include "tracking/table/table.h"

#include <stdio.h>
#include <string.h>

enum { STEP_COLUMNS = 13 };

/* ---- Steps ---- */

static void write_step(struct table *table, const struct step_figures *figures,
                       bool with_reserved) {
    const struct step *step = &figures->step;
    char number[48];
    (void)snprintf(number, sizeof number, step->count > 1 ? "%zu-%zu" : "%zu", step->first,
                   step->first + step->count - 1);
    size_t taken = text_name(&table->out, number, STEP_COLUMNS);
    text_printf(&table->out, "%*s", (int)(STEP_COLUMNS - taken), "");
    write_size(table, step->peak);
    write_size(table, step->live);
    if (with_reserved) {
        write_size(table, step->peak_reserved);
    }
    /* As many of the outer names as fit. */
    size_t room = table->width - STEP_COLUMNS - (size_t)(with_reserved ? 3 : 2) * SIZE_COLUMNS;
    for (size_t i = 0; i < figures->peak_op.count; i++) {
        const char *name = without_engine(figures->peak_op.names[i]);
        if (i > 0 && strcmp(name, without_engine(figures->peak_op.names[i - 1])) == 0) {
            continue;
        }
        if (i > 0 && 3 + name_columns(name) > room) {
            break;
        }
        text_printf(&table->out, i > 0 ? " > " : "  ");
        room -= i > 0 ? 3 : 2;
        room -= text_name(&table->out, name, room);
    }
    text_printf(&table->out, "\n");
}

/* Of more than `rows` steps: the first two, the highest and the last two. */
void write_steps(struct table *table, const struct device_report *device, size_t rows) {
    size_t count = device->step_count;
    if (count < 2) {
        return;
    }
    size_t highest = 0;
    for (size_t i = 1; i < count; i++) {
        highest = device->steps[i].step.peak > device->steps[highest].step.peak ? i : highest;
    }
    text_printf(&table->out, "\n%-*s%*s%*s%s  peak in\n", STEP_COLUMNS, "step", SIZE_COLUMNS,
                "peak", SIZE_COLUMNS, "at end", device->knows_reserved ? "   reserved" : "");
    bool skipping = false;
    for (size_t i = 0; i < count; i++) {
        bool listed = count <= rows || i < 2 || i == highest || i + 2 >= count;
        if (listed) {
            write_step(table, &device->steps[i], device->knows_reserved);
        } else if (!skipping) {
            text_printf(&table->out, "...\n");
        }
        skipping = !listed;
    }
}

/* ---- Leaks ---- */

static bool have_one_retainer(const struct leak *a, const struct leak *b) {
    return a->unit == b->unit && a->search.retainer_count > 0 && b->search.retainer_count > 0 &&
           a->search.retainers[0].how == b->search.retainers[0].how &&
           strcmp(a->search.retainers[0].name, b->search.retainers[0].name) == 0;
}

/* One variable can keep the buffers of many ops, as a kept loss does through its graph. This adds
 * the later leaks that have the same first retainer to `sum`. It returns how many leaks the sum
 * has, which is 0 if an earlier leak's sum had this one. */
static size_t add_up_leaks(const struct device_report *device, size_t first, struct leak *sum) {
    size_t count = 1;
    for (size_t i = 0; i < device->leak_count; i++) {
        const struct leak *leak = &device->leaks[i];
        if (i == first || !have_one_retainer(sum, leak)) {
            continue;
        }
        if (i < first) {
            return 0;
        }
        count++;
        sum->per_unit += leak->per_unit;
        sum->growth += leak->growth;
        sum->live += leak->live;
        sum->search.bytes += leak->search.bytes;
        sum->search.found += leak->search.found;
        sum->search.gave_up |= leak->search.gave_up;
        sum->search.retainer_count = 1;
        sum->search.retainers[0].bytes += leak->search.retainers[0].bytes;
        sum->search.retainers[0].used_bytes += leak->search.retainers[0].used_bytes;
    }
    return count;
}

static void write_growth_heading(struct table *table, const struct device_report *device,
                                 const char *heading) {
    char name[DEVICE_NAME_SIZE + 32];
    bool is_unclear = table->is_summary && next_device(table->report, main_device(table->report));
    (void)snprintf(name, sizeof name, "%s%s%s", heading, is_unclear ? " on " : "",
                   is_unclear ? device->name : "");
    text_printf(&table->out, "\n%-*s", (int)table->name_columns, name);
}

/* Outside a framework's ops, the line is the holder's name already. */
static void write_line(struct table *table, const char *name, const char *line) {
    write_remark(table, "  line ", line && strcmp(line, name) == 0 ? NULL : line);
}

static void write_leak(struct table *table, const struct leak *leak, size_t places) {
    char many[48];
    (void)snprintf(many, sizeof many, "%zu ops and lines", places);
    write_name(table, places > 1 ? many : leak->name);
    write_size(table, leak->per_unit);
    write_size(table, leak->growth);
    write_size(table, leak->live);
    text_printf(&table->out, "\n");
    if (places > 1) {
        char bytes[3 * MAX_NAME_BYTES];
        struct text most = text_in(bytes, sizeof bytes);
        text_printf(&most, "%s%s%s", without_engine(leak->name), leak->line ? " at " : "",
                    leak->line ? leak->line : "");
        write_remark(table, "  most from ", bytes);
    } else {
        write_line(table, leak->name, leak->line);
        write_remark(table, "  module ", table->is_summary ? NULL : leak->module);
    }
    report_write_search(&table->out, &leak->search, leak->live, table->width);
}

static void write_leaks_by(struct table *table, const struct device_report *device, enum unit unit,
                           size_t rows) {
    size_t shown = 0;
    size_t left_out = 0;
    size_t first_growth = 0;
    for (size_t i = 0; i < device->leak_count; i++) {
        struct leak leak = device->leaks[i];
        size_t places = leak.unit != unit   ? 0
                        : table->is_summary ? add_up_leaks(device, i, &leak)
                                            : 1;
        /* A leak of any size matters to a long job, unless there is a far greater one. */
        if (places == 0 || shown == rows ||
            (table->is_summary && leak.growth < first_growth / 1000)) {
            left_out += places;
            continue;
        }
        if (shown++ == 0) {
            first_growth = leak.growth;
            write_growth_heading(table, device, "keeps growing");
            text_printf(&table->out, "%*s%s%*s%*s\n", SIZE_COLUMNS - (int)strlen(unit_names[unit]),
                        "a ", unit_names[unit], SIZE_COLUMNS, "grown", SIZE_COLUMNS, "holds");
        }
        write_leak(table, &leak, places);
    }
    if (left_out > 0) {
        text_printf(&table->out, "... and %zu more\n", left_out);
    }
}

static void write_garbage(struct table *table, const struct device_report *device, size_t rows) {
    for (size_t i = 0; i < min_size(device->garbage_count, rows); i++) {
        const struct garbage *garbage = &device->garbage[i];
        if (i == 0) {
            write_growth_heading(table, device, "garbage");
            text_printf(&table->out, "%*s\n", SIZE_COLUMNS, "at peak");
        }
        write_name(table, garbage->name);
        write_size(table, garbage->held_at_peak);
        text_printf(&table->out, "\n");
        write_line(table, garbage->name, garbage->line);
        report_write_search(&table->out, &garbage->search, 0, table->width);
    }
    if (device->garbage_count > rows) {
        text_printf(&table->out, "... and %zu more\n", device->garbage_count - rows);
    }
}

void write_leaks(struct table *table, const struct device_report *device, size_t rows) {
    write_leaks_by(table, device, UNIT_STEP, rows);
    write_leaks_by(table, device, UNIT_CALL, rows);
    write_garbage(table, device, rows);
}

/* ---- The process ---- */

void write_coverage(struct table *table) {
    const struct coverage *coverage = &table->report->coverage;
    enum { SAMPLES = 3, MAPPED = 5, PARTS = 7, PART_COLUMNS = 27 };
    static const char *const parts[PARTS] = {"resident",
                                             "  tracked",
                                             "  pooled for reuse",
                                             "  shared memory",
                                             "  code and files",
                                             [MAPPED] = "    mapped buffers, up to",
                                             "  not seen by tensalloc"};
    const struct sample *samples[SAMPLES] = {&coverage->start, &coverage->highest, &coverage->end};
    bool has_mapped = samples[0]->mapped_file || samples[1]->mapped_file || samples[2]->mapped_file;
    text_printf(&table->out, "\nprocess: peak RSS %s\n%-*s%*s%*s%*s\n",
                report_size(coverage->peak_rss).text, PART_COLUMNS, "sampled", SIZE_COLUMNS,
                "first", SIZE_COLUMNS, "highest", SIZE_COLUMNS, "last");
    for (size_t part = 0; part < PARTS; part++) {
        if (part == MAPPED && !has_mapped) {
            continue;
        }
        text_printf(&table->out, "%-*s", PART_COLUMNS, parts[part]);
        for (size_t i = 0; i < SAMPLES; i++) {
            const struct sample *sample = samples[i];
            struct rss_parts rest = rss_parts_of(sample);
            size_t mapped = min_size(sample->mapped_file, sample->file);
            const size_t sizes[PARTS] = {sample->rss,  sample->tracked, rest.pooled, sample->shared,
                                         sample->file, mapped,          rest.unseen};
            write_size(table, sizes[part]);
        }
        text_printf(&table->out, "\n");
    }
}

void write_ending(struct table *table) {
    const struct report *report = table->report;
    if (main_device(report) || verdict_has(&report->verdict, FOUND_GROWING)) {
        begin_section(table);
        report_write_verdict(&table->out, report, table->width);
    }
    if (report->shortfall[0]) {
        text_printf(&table->out, "\nThe profiler ran out of memory: the figures may be too low.\n");
    }
}
