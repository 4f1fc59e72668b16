/* Starts workers. Each is a fresh image of this program, so no heap has a history. */
#ifndef BENCH_LAUNCH_H
#define BENCH_LAUNCH_H

#include "control/catalog.h"
#include "control/subject.h"

/* Runs the case on the subject and waits. With a NULL case, only identifies the subject.
 * Unless `address_limit` is 0, the worker may have only that many bytes of address space. */
answer launch(const subject *who, const bench_case *what, size_t address_limit);

#endif
