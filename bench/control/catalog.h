/* The cases: each a workload with its input, and the allocators that it applies to. */
#ifndef BENCH_CONTROL_CATALOG_H
#define BENCH_CONTROL_CATALOG_H

#include "control/options.h"
#include "workloads/workload.h"

typedef struct {
    char *name;
    char *description;
    const workload *workload;
    size_t parameter;
    size_t steps;        /* for ageing: exactly this many, unless 0 */
    trace trace;         /* empty unless the workload takes one */
    bool recorded;       /* the trace is from a file, and counts in the summary */
    unsigned roles;      /* the subjects that it runs on, as a set of `role` bits */
    size_t needed_bytes; /* the case is skipped with less memory available */
} bench_case;

typedef struct {
    bench_case *items;
    size_t count;
} case_list;

/* The cases for the files to replay, or else the standard set, narrowed by --filter. Pass the list
 * to cases_free. Dies on a bad file, on one whose peak cannot fit in memory, and if no case is
 * left. */
case_list cases_choose(const options *given);

void cases_free(case_list *cases);

/* Addresses differ between processes, so a job names its workload by number. */
int workload_number(const workload *work);
const workload *workload_numbered(int number);

#endif
