/* Searches for the least address space in which a case succeeds, with a new worker for each try. */
#ifndef BENCH_CONTROL_ADDRESS_LIMIT_H
#define BENCH_CONTROL_ADDRESS_LIMIT_H

#include "control/catalog.h"
#include "control/subject.h"

/* The answer's first value is that limit divided by the case's parameter, which is its peak of live
 * bytes. If the case fails under every limit, the answer is the last failure. */
answer least_address_limit(const subject *who, const bench_case *what);

#endif
