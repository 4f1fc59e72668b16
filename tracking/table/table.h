/* A report as text for a terminal. table.c puts all its parts together, and summary.c as many as
 * fit one screen. A part that has nothing to say writes nothing. */
#ifndef TRACKING_TABLE_TABLE_H
#define TRACKING_TABLE_TABLE_H

#include "tracking/report/report.h"
#include "tracking/report/text.h"

enum {
    SIZE_COLUMNS = 11, /* " 1023.9 MiB" */
    CALLS_COLUMNS = 9,
};

/* In the list of all ops, this tells the engine's scope from the backward node inside it. */
#define ENGINE_MARK " (engine)"

struct table {
    struct text out;
    const struct report *report;
    size_t width;
    ta_label group_by;
    /* It leaves out rows that are a small part of the peak, and keeps each row short. */
    bool is_summary;
    size_t name_columns; /* for the device that is being written */
};

/* As ta_profile_table and ta_profile_summary. NULL if there is no memory. */
char *report_table(const struct report *report, size_t rows, size_t width, ta_label group_by);
char *report_summary(const struct report *report, size_t lines, size_t width, ta_label group_by);

/* ---- cells.c ---- */

struct table table_new(const struct report *report, size_t width, ta_label group_by);
/* Sets `name_columns` to what the first `rows` names of each list need, if there is room. */
void table_fit_names(struct table *table, const struct device_report *device, size_t rows);
bool table_shows_totals(const struct table *table);
bool is_too_small(const struct table *table, const struct device_report *device, size_t bytes);

void begin_section(struct table *table);
void write_name(struct table *table, const char *name);
void write_size(struct table *table, size_t bytes);
/* A line of its own, if there is a text. */
void write_remark(struct table *table, const char *lead, const char *text);

/* ---- devices.c ---- */

/* Whether its last request failed, which is then likely to be how the run ended. */
bool ran_out(const struct device_report *device);
/* The device that a reader cares most about, or NULL if none was used. */
const struct device_report *main_device(const struct report *report);
/* The next device to write, or NULL. The main one comes first, after NULL. */
const struct device_report *next_device(const struct report *report,
                                        const struct device_report *after);

/* ---- peak.c. Each list has at most `rows` rows. ---- */

void write_peak(struct table *table, const struct device_report *device);
void write_failure(struct table *table, const struct device_report *device, size_t rows);
bool has_roles(const struct device_report *device);
void write_roles(struct table *table, const struct device_report *device, size_t rows);
void write_holders(struct table *table, const struct device_report *device, size_t rows);
void write_blocks_and_sources(struct table *table, const struct device_report *device, size_t rows);
void write_advice(struct table *table, const struct device_report *device, size_t rows);

/* ---- largest.c ---- */

void write_largest(struct table *table, const struct device_report *device, size_t rows);

/* ---- ops.c ---- */

void write_ops(struct table *table, const struct device_report *device, size_t rows);
/* Only the calls that ran inside no other op, so that one buffer does not fill many rows. */
void write_outermost_ops(struct table *table, const struct device_report *device, size_t rows);

/* ---- growth.c ---- */

void write_steps(struct table *table, const struct device_report *device, size_t rows);
/* The leaks, and the garbage. */
void write_leaks(struct table *table, const struct device_report *device, size_t rows);
void write_coverage(struct table *table);
/* What closes every table: the verdict, and any warning that the figures are too low. */
void write_ending(struct table *table);

#endif
