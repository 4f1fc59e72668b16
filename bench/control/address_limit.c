#include "control/address_limit.h"

#include "control/launch.h"
#include "support.h"

#include <sys/resource.h>

/* For the program, its libraries and its stack, which are no part of the figure. */
#define ALLOWANCE (64 * MIB)

/* A margin is the percentage by which a limit exceeds the live bytes. */
enum { FIRST_MARGIN = 4, LAST_MARGIN = 1024 };

static answer try_margin(const subject *who, const bench_case *what, size_t margin) {
    size_t bytes = ALLOWANCE + what->parameter / 100 * (100 + margin);
    struct rlimit ours;
    if (getrlimit(RLIMIT_AS, &ours) == 0 && ours.rlim_cur < bytes) {
        return (answer){.status = STATUS_SKIPPED, .detail = "ulimit -v is too low already"};
    }
    answer result = launch(who, what, bytes);
    result.values[0] = 1 + (double)margin / 100;
    return result;
}

answer least_address_limit(const subject *who, const bench_case *what) {
    size_t too_low = 0;
    size_t enough = FIRST_MARGIN;
    answer best = try_margin(who, what, enough);
    while (best.status != STATUS_OK && best.status != STATUS_SKIPPED && enough < LAST_MARGIN) {
        too_low = enough;
        enough *= 2;
        best = try_margin(who, what, enough);
    }
    /* A wide margin is not worth finding to the last percent. */
    while (best.status == STATUS_OK && enough - too_low > 1 + enough / 32) {
        size_t middle = (too_low + enough) / 2;
        answer result = try_margin(who, what, middle);
        if (result.status == STATUS_OK) {
            best = result;
            enough = middle;
        } else {
            too_low = middle;
        }
    }
    return best;
}
