/* The report for people, on standard output, printed as the run goes. */
#ifndef BENCH_REPORTS_REPORT_TEXT_H
#define BENCH_REPORTS_REPORT_TEXT_H

#include "control/machine.h"
#include "control/results.h"

/* The subjects must have been probed. */
void print_allocators(const subject_list *subjects);
void print_introduction(const machine *host, const subject_list *subjects);

void print_case_names(const case_list *cases);
void print_case(const results *all, size_t case_index);
void print_summary(const results *all);

#endif
