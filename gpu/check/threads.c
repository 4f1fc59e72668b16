/* Threads that share a device's allocator, and a free on a thread that has no context. */
#include "check.h"

#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 4, STEPS = 400, WINDOW = 8 };

typedef struct {
    unsigned number;
    struct held {
        void *ptr;
        size_t size;
        uint32_t pattern;
    } held[WINDOW];
} worker;

/* Replaces buffers at random, and reads each back before it lets it go. */
static void *churn(void *argument) {
    worker *self = argument;
    use_device(0);
    ta_allocator *allocator = required(ta_cuda(0));
    CUstream stream = new_stream();
    unsigned seed = self->number;
    for (uint32_t step = 0; step < STEPS; step++) {
        struct held *slot = &self->held[rand_r(&seed) % WINDOW];
        if (slot->ptr) {
            CU(cuStreamSynchronize, stream);
            expect_filled(slot->ptr, slot->size, slot->pattern, "a thread's buffer");
            ta_free_async(allocator, slot->ptr, stream);
        }
        slot->size = (size_t)256 << rand_r(&seed) % 12;
        slot->pattern = self->number * STEPS + step;
        slot->ptr = required(ta_alloc_async(allocator, slot->size, 0, stream));
        fill(slot->ptr, slot->size, slot->pattern, stream);
    }
    CU(cuStreamSynchronize, stream);
    return NULL;
}

void check_threads(int devices) {
    (void)devices;
    pthread_t threads[THREADS];
    worker workers[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        workers[i] = (worker){.number = i + 1};
        EXPECT(pthread_create(&threads[i], NULL, churn, &workers[i]) == 0, "cannot start a thread");
    }
    ta_allocator *allocator = required(ta_cuda(0));
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        for (size_t slot = 0; slot < WINDOW; slot++) {
            ta_free_async(allocator, workers[i].held[slot].ptr, NULL);
        }
    }
    ta_stats stats = {.struct_size = sizeof stats};
    EXPECT(ta_get_stats(allocator, &stats) == TA_OK, "%s", ta_error_message());
    EXPECT(stats.live_bytes == 0, "%zu bytes are live after the last free", stats.live_bytes);
}
