/* A program that replaces malloc with one that reports every buffer, the profiler's own included.
 * It writes the trace named by its argument, and prints the profile's JSON report. */
#include <stdio.h>
#include <stdlib.h>
#include <tensalloc/observed.h>
#include <tensalloc/tensalloc.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): these are glibc's names for its own allocator. */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *ptr, size_t size);
void __libc_free(void *ptr);
/* NOLINTEND(bugprone-reserved-identifier) */

static ta_observer *observer;

static ta_allocator *placed;

static void *reported(void *ptr, size_t size) {
    /* A report may take a sample, and so a heap's lock. This takes it every time, and hangs if the
     * pool has called malloc with the lock held. */
    if (placed) {
        ta_get_stats(placed, &(ta_stats){.struct_size = sizeof(ta_stats)});
    }
    if (observer && ptr && ta_observe_alloc(observer, ptr, size) != TA_OK) {
        abort();
    }
    return ptr;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
void *malloc(size_t size) { return reported(__libc_malloc(size), size); }

void *calloc(size_t count, size_t size) {
    return reported(__libc_calloc(count, size), count * size);
}

void *realloc(void *ptr, size_t size) {
    ta_observe_free(observer, ptr);
    return reported(__libc_realloc(ptr, size), size);
}

void free(void *ptr) {
    ta_observe_free(observer, ptr);
    __libc_free(ptr);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* Enough buffers, names and descriptions that each of the profiler's tables has to grow. */
enum { BUFFERS = 3000 };

static void *buffers[3][BUFFERS];

int main(int argc, char **argv) {
    ta_observer_options source = {.struct_size = sizeof source, .source = TA_SOURCE_MALLOC};
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = argc > 1 ? argv[1] : NULL;
    ta_allocator *over_pool = ta_profiled_new(ta_host());
    ta_allocator *over_other = ta_profiled_new(ta_jemalloc());
    observer = ta_observer_new(&source);
    ta_profile *profile = ta_profile_begin(&options);

    ta_scope *outer = ta_scope_begin("work", TA_SCOPE_OP);
    for (size_t i = 0; i < BUFFERS; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%zu", i);
        ta_scope *inner = ta_scope_begin(name, TA_SCOPE_OP);
        ta_scope_label(inner, TA_LABEL_LINE, name);
        buffers[0][i] = malloc(1000);
        buffers[1][i] = ta_alloc(over_pool, 10, 0);
        buffers[2][i] = ta_realloc(over_other, ta_alloc(over_other, 19, 0), 20, 0);
        ta_description description = {sizeof description, .role = "input", .name = name};
        ta_describe_memory(buffers[0][i], &description);
        ta_scope_end(inner);
        ta_profile_step(profile);
    }
    for (size_t i = 0; i < BUFFERS; i++) {
        free(buffers[0][i]);
        ta_free(over_pool, buffers[1][i]);
        ta_free(over_other, buffers[2][i]);
    }
    ta_scope_end(outer);
    ta_profile_end(profile);

    placed = ta_numa_new("interleave", NULL); /* NULL in a sandbox that forbids binding */
    if (placed && !ta_alloc(placed, 1 << 20, 0)) {
        return 1;
    }
    char *json = ta_profile_json(profile);
    return json && fputs(json, stdout) >= 0 ? 0 : 1;
}
