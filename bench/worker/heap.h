/* The allocator under test, inside a worker. A heap lasts as long as the process, and any thread
 * may use it. No call returns an error: a failure ends the job through job_fail. */
#ifndef BENCH_WORKER_HEAP_H
#define BENCH_WORKER_HEAP_H

#include "job.h"

#include <tensalloc/tensalloc.h>

/* What PyTorch, TensorFlow and ONNX Runtime ask for. */
enum { HEAP_ALIGNMENT = 64 };

/* Every allocator is reached by one indirect call straight to its own entry point, behind a branch
 * that always goes the same way. Wrapping them in one common signature would add a call for some
 * allocators and not for others. */
typedef struct {
    enum { CALL_TENSALLOC, CALL_POSIX, CALL_MIMALLOC } convention;
    ta_allocator *allocator;
    void *(*ta_alloc)(ta_allocator *allocator, size_t size, size_t alignment);
    void (*ta_free)(ta_allocator *allocator, void *ptr);
    int (*posix_memalign)(void **ptr, size_t alignment, size_t size);
    void *(*mi_malloc_aligned)(size_t size, size_t alignment);
    void (*free)(void *ptr);
    void *(*realloc)(void *ptr, size_t size); /* NULL if a peer has none */
    void *library;                            /* a peer's handle */
    const struct device_heap *device;         /* on a GPU, in place of all the above */
} heap;

/* Finds the entry points and checks that they are the library's own. Allocates no buffer. */
heap heap_open(const job *request);

/* Allocates buffers and asks the allocator whether they are its own. Call it after measuring. */
void heap_prove(const heap *subject, identity *found);

/* Resizes a buffer, or allocates one if `buffer` is NULL. A peer's realloc promises no alignment.
 * Ends the job rather than return NULL, and skips it if the library has no realloc. */
void *heap_realloc(const heap *subject, void *buffer, size_t size);

/* The allocator's own call for giving idle memory back. Skips the job if none is known. */
void heap_release_idle(const heap *subject);

/* Returns what a call to tensalloc returned, or ends the job with its error if that is NULL. */
static inline void *required(void *result) {
    if (!result) {
        job_fail(STATUS_REFUSED, "%s", ta_error_message());
    }
    return result;
}

__attribute__((noreturn, cold)) void heap_refused(const heap *subject, size_t size);

/* Ends the job rather than return NULL. */
static inline void *heap_alloc(const heap *subject, size_t size) {
    void *buffer = NULL;
    if (subject->convention == CALL_POSIX) {
        subject->posix_memalign(&buffer, HEAP_ALIGNMENT, size);
    } else if (subject->convention == CALL_MIMALLOC) {
        buffer = subject->mi_malloc_aligned(size, HEAP_ALIGNMENT);
    } else {
        buffer = subject->ta_alloc(subject->allocator, size, HEAP_ALIGNMENT);
    }
    if (!buffer) {
        heap_refused(subject, size);
    }
    return buffer;
}

static inline void heap_free(const heap *subject, void *buffer) {
    if (subject->convention == CALL_TENSALLOC) {
        subject->ta_free(subject->allocator, buffer);
    } else {
        subject->free(buffer);
    }
}

#endif
