/* The report for programs. docs/benchmarks.md lists its fields, which are only ever added to. */
#ifndef BENCH_REPORTS_REPORT_JSON_H
#define BENCH_REPORTS_REPORT_JSON_H

#include "control/machine.h"
#include "control/results.h"

/* Dies now if the report could not be written later. Leaves an earlier report as it is. */
void check_json_path(const char *path);

/* Dies on failure. */
void write_json(const char *path, const machine *host, const results *all);

#endif
