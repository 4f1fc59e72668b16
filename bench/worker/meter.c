#include "worker/meter.h"

#include "job.h"
#include "procfs.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* The smallest page of any machine, so that every machine does the same work. */
enum { TOUCH_STRIDE = 4096 };

static double baseline;

void sleep_for(uint64_t nanoseconds) {
    struct timespec left = {(time_t)(nanoseconds / SECOND), (long)(nanoseconds % SECOND)};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    int error = pthread_create(&thread, NULL, body, argument);
    if (error) {
        job_fail(STATUS_SKIPPED, "cannot start a thread: %s", strerror(error));
    }
    return thread;
}

double page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)(usage.ru_minflt + usage.ru_majflt);
}

long preemptions(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

void *scratch_array(size_t count, size_t size) {
    void *array =
        mmap(NULL, count * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (array == MAP_FAILED) {
        job_fail(STATUS_SKIPPED, "no memory for the harness: %s", strerror(errno));
    }
    madvise(array, count * size, MADV_NOHUGEPAGE); /* see rss_start */
    touch_pages(array, count * size);
    return array;
}

void touch_pages(void *buffer, size_t size) {
    volatile char *bytes = buffer;
    for (size_t offset = 0; offset < size; offset += TOUCH_STRIDE) {
        bytes[offset] = 0;
    }
    bytes[size - 1] = 0;
}

double status_bytes(const char *key) {
    size_t bytes = 0;
    if (!procfs_bytes("/proc/self/status", key, &bytes)) {
        job_fail(STATUS_SKIPPED, "/proc/self/status has no %s", key);
    }
    return (double)bytes;
}

double mapping_count(void) {
    size_t count = 0;
    if (!procfs_lines("/proc/self/maps", &count)) {
        job_fail(STATUS_SKIPPED, "cannot read /proc/self/maps");
    }
    return (double)count;
}

void rss_start(void) {
    /* A preloaded allocator has already served the C++ runtime, and may hold huge pages that are
     * mostly empty. They are left out of the baseline, or it could fill them with megabytes of
     * buffers that would never be counted. */
    size_t huge_bytes = 0;
    procfs_bytes("/proc/self/smaps_rollup", "AnonHugePages", &huge_bytes);
    /* This resets the high watermark. Where that is not allowed, the old mark is still close,
     * because the process has only just started. */
    procfs_write("/proc/self/clear_refs", "5");
    baseline = status_bytes("VmRSS") - (double)huge_bytes;
}

static double above_baseline(const char *key) {
    double bytes = status_bytes(key);
    return bytes > baseline ? bytes - baseline : 0;
}

double rss_now(void) { return above_baseline("VmRSS"); }

double rss_peak(void) { return above_baseline("VmHWM"); }
