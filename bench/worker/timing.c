#include "worker/timing.h"

#include "stats.h"
#include "worker/meter.h"

enum { MIN_BATCHES = 3, MAX_BATCHES = 256 };
#define SHORTEST_BATCH (0.25 * MILLISECOND)
#define WARM_UP (10 * MILLISECOND)
#define DURATION (50 * MILLISECOND)

static double time_batch(timed_work *work, void *context, size_t repeats) {
    uint64_t start = now();
    work(context, repeats);
    return nanoseconds_since(start);
}

double time_one_unit(timed_work *work, void *context) {
    work(context, 1); /* may be far slower than the rest, and must not set the batch's size */
    size_t repeats = 1;
    for (uint64_t end = now() + WARM_UP; now() < end;) {
        if (time_batch(work, context, repeats) < SHORTEST_BATCH) {
            repeats *= 2;
        }
    }
    double batches[MAX_BATCHES];
    size_t count = 0;
    uint64_t end = now() + DURATION;
    while (count < MIN_BATCHES || (count < MAX_BATCHES && now() < end)) {
        batches[count++] = time_batch(work, context, repeats);
    }
    return median_of(batches, count) / (double)repeats;
}
