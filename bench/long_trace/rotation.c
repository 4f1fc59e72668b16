/* Usage: rotation-pause FILE
 * How long an allocation waits while a bounded trace writes its state, by the number of live
 * buffers. They have random sizes and 100 sites, and half of them have been replaced in a random
 * order, as in a long job. The limit is the one that the manual advises for that many. */
#include <stdio.h>
#include <stdlib.h>
#include <tensalloc/tensalloc.h>
#include <time.h>

enum { SITES = 100, LAPS = 3, LIMIT_PER_BUFFER = 100, LEAST_LIMIT = 4 << 20, BYTES_PER_CALL = 8 };

static ta_allocator *allocator;

/* The thread's own time, which other work on the machine does not add to. */
static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void *take_somewhere(void) {
    char name[16];
    (void)snprintf(name, sizeof name, "op_%ld", random() % SITES);
    ta_scope *op = ta_scope_begin(name, TA_SCOPE_OP);
    void *buffer = ta_alloc(allocator, 1 + (size_t)random() % 256, 0);
    ta_scope_end(op);
    return buffer;
}

/* The longest of many short batches. Reading this clock costs more than a call. */
static double longest_wait(size_t calls) {
    enum { BATCH = 64 };
    double longest = 0;
    for (size_t done = 0; done < calls; done += BATCH) {
        double start = milliseconds();
        for (size_t i = 0; i < BATCH; i++) {
            ta_free(allocator, ta_alloc(allocator, 64, 0));
        }
        double taken = milliseconds() - start;
        longest = taken > longest ? taken : longest;
    }
    return longest;
}

static bool measure(const char *path, size_t count) {
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = path;
    options.trace_limit = LEAST_LIMIT + count * LIMIT_PER_BUFFER;
    void **buffers = calloc(count, sizeof *buffers);
    ta_profile *profile = buffers ? ta_profile_begin(&options) : NULL;
    for (size_t i = 0; profile && i < count + count / 2; i++) {
        void **buffer = &buffers[i < count ? i : (size_t)random() % count];
        ta_free(allocator, *buffer);
        *buffer = take_somewhere();
    }
    double wait = profile ? longest_wait(LAPS * options.trace_limit / 2 / BYTES_PER_CALL) : 0;
    bool is_whole = profile && ta_profile_trace_status(profile) == TA_OK;
    if (is_whole) {
        printf("%12zu %6.0f MiB %9.1f ms\n", count, (double)options.trace_limit / (1 << 20), wait);
    }
    ta_profile_free(profile);
    for (size_t i = 0; buffers && i < count; i++) {
        ta_free(allocator, buffers[i]);
    }
    free((void *)buffers);
    return is_whole;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        (void)fputs("Usage: rotation-pause FILE\n", stderr);
        return 2;
    }
    allocator = ta_profiled_new(ta_host());
    printf("%12s %10s %12s\n", "live buffers", "limit", "longest wait");
    for (size_t count = 1000; count <= 1000000; count *= 10) {
        if (!allocator || !measure(argv[1], count)) {
            (void)fprintf(stderr, "rotation-pause: %s\n", ta_error_message());
            return 1;
        }
    }
    return remove(argv[1]) != 0;
}
