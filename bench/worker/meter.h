/* A worker's clocks, counters and scratch memory. They avoid malloc, which may be the allocator
 * under test, and each ends the job if it fails. */
#ifndef BENCH_WORKER_METER_H
#define BENCH_WORKER_METER_H

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define MILLISECOND ((uint64_t)1000000)
#define SECOND (1000 * MILLISECOND)

/* Monotonic nanoseconds. */
static inline uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static inline double nanoseconds_since(uint64_t start) { return (double)(now() - start); }

void sleep_for(uint64_t nanoseconds);

pthread_t start_thread(void *(*body)(void *), void *argument);

/* Of all threads, minor and major. */
double page_faults(void);

/* How often the scheduler has taken the core from this thread. Waiting does not count. */
long preemptions(void);

/* A zeroed array for the harness's own use, straight from the kernel and already resident. Make
 * these before rss_start, so that they count against no allocator. They are never freed. */
__attribute__((returns_nonnull)) void *scratch_array(size_t count, size_t size);

/* Writes to every page that the buffer overlaps. */
void touch_pages(void *buffer, size_t size);

/* A size from /proc/self/status, such as "VmSize". */
double status_bytes(const char *key);

/* The mappings of this process, which the kernel limits to vm.max_map_count. */
double mapping_count(void);

/* Takes the baseline and resets the kernel's high watermark. */
void rss_start(void);

/* Resident bytes above the baseline: now, and the most since rss_start. */
double rss_now(void);
double rss_peak(void);

#endif
