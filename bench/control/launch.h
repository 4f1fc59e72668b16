/* Starts workers. Each is a fresh image of this program, so no allocator carries state from one
 * measurement into the next. */
#ifndef BENCH_CONTROL_LAUNCH_H
#define BENCH_CONTROL_LAUNCH_H

#include "control/catalog.h"
#include "control/subject.h"

/* Runs the case on the subject and waits. With a NULL case, it only identifies the subject. Unless
 * `address_limit` is 0, the worker may have only that many bytes of address space. A worker's
 * failure comes back in the answer's status. It dies only if no worker can be started. */
answer launch(const subject *who, const bench_case *what, size_t address_limit);

#endif
