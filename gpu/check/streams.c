/* Frees a buffer while slow work still uses it, then tries hard to get that memory back and
 * overwrite it. The data survives only if the allocator has ordered the reuse after the work. */
#include "check.h"

enum { ORIGINAL = 0x600dda7a, INTRUDER = 0x0badda7a, INTRUDERS = 4 };

typedef struct {
    ta_allocator *allocator;
    size_t size;
    CUstream owner, other;
    void *victim;  /* allocated on `owner`, and filled for both streams */
    void *witness; /* gets a slow copy of the victim */
} scene;

static scene set_scene(ta_allocator *allocator, size_t size) {
    ta_trim(allocator); /* so that the victim will be the only idle memory */
    scene s = {.allocator = allocator, .size = size, .owner = new_stream(), .other = new_stream()};
    s.witness = made(ta_alloc(allocator, size, 0));
    s.victim = made(ta_alloc_async(allocator, size, 0, s.owner));
    fill(s.witness, size, 0, s.owner);
    fill(s.victim, size, ORIGINAL, s.owner);
    follow(s.other, s.owner);
    return s;
}

static void intrude(const scene *s, CUstream stream, const char *what) {
    void *intruders[INTRUDERS];
    for (size_t i = 0; i < INTRUDERS; i++) {
        intruders[i] = made(ta_alloc_async(s->allocator, s->size, 0, stream));
        fill(intruders[i], s->size, INTRUDER, stream);
    }
    CU(cuCtxSynchronize);
    expect_filled(s->witness, s->size, ORIGINAL, what);
    for (size_t i = 0; i < INTRUDERS; i++) {
        expect_filled(intruders[i], s->size, INTRUDER, what);
        ta_free(s->allocator, intruders[i]);
    }
    ta_free(s->allocator, s->witness);
}

static void reuse_on_another_stream(scene s) {
    slow_copy(s.witness, s.victim, s.size, s.owner);
    slow_fill(s.victim, s.size, ORIGINAL, s.owner);
    ta_free_async(s.allocator, s.victim, s.owner);
    intrude(&s, s.other, "reuse on another stream");
}

static void reuse_after_record_stream(scene s) {
    slow_copy(s.witness, s.victim, s.size, s.other);
    EXPECT(ta_record_stream(s.allocator, s.victim, s.other) == TA_OK, "%s", ta_error_message());
    ta_free_async(s.allocator, s.victim, s.owner);
    intrude(&s, s.owner, "reuse after record_stream");
}

static void free_on_another_stream(scene s) {
    slow_copy(s.witness, s.victim, s.size, s.owner);
    ta_free_async(s.allocator, s.victim, s.other);
    intrude(&s, s.other, "a free on another stream");
}

/* The next stream is likely to get the dead one's handle. */
static void reuse_after_its_stream_died(scene s) {
    slow_copy(s.witness, s.victim, s.size, s.owner);
    ta_free_async(s.allocator, s.victim, s.owner);
    CU(cuStreamDestroy, s.owner);
    intrude(&s, new_stream(), "reuse after the stream was destroyed");
}

void check_streams(int devices) {
    (void)devices;
    use_device(0);
    ta_allocator *allocator = made(ta_cuda(0));
    /* One that the cache keeps, and one that passes through to the pool. */
    const size_t sizes[] = {MIB, TA_CUDA_CACHE_BYTES / 8 + MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        reuse_on_another_stream(set_scene(allocator, sizes[i]));
        reuse_after_record_stream(set_scene(allocator, sizes[i]));
        free_on_another_stream(set_scene(allocator, sizes[i]));
        reuse_after_its_stream_died(set_scene(allocator, sizes[i]));
    }
}
