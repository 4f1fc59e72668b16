/* Which pages a pool releases and takes back, where the choice decides how many huge pages the
 * kernel has to put together again. */
#include "alloc/pool/release.h"
#include "alloc/os/os.h"
#include "alloc/pool/growth.h"
#include "alloc/pool/pool.h"
#include "tests/support/support.h"

#define CHUNK (2 * MIB)

enum { CHUNKS = 4 };

static struct heap *locked_heap;

static void unlock_heap(void) {
    if (locked_heap) {
        lock_release(&locked_heap->lock);
    }
}

TestSuite(release, .fini = unlock_heap, .disabled = SANITIZED);

/* A new pool whose first chunks are filled exactly by buffers of the given sizes. The heap is
 * used directly, because the pool would pad them. It has five warm chunks, and is left locked. */
static struct heap *heap_with(const size_t *sizes, size_t count, struct span **spans) {
    ta_allocator *pool = ta_pool_new(ta_jemalloc(), NULL);
    struct heap *heap = &as_pool(pool)->heap;
    if (!heap->regions.kernel_has_huge_pages || heap->regions.chunk_size != CHUNK) {
        cr_skip_test("this needs huge pages of 2 MiB");
    }
    ta_free(pool, alloc_stamped(pool, CHUNKS * CHUNK));
    lock_acquire(&heap->lock);
    locked_heap = heap;
    for (size_t i = 0; i < count; i++) {
        CHECK(heap_reserve_spans(heap, 2));
        spans[i] = heap_take(heap, sizes[i], i == 0 ? CHUNK : GRANULE);
        CHECK(spans[i] && (i == 0 || spans[i]->start == span_end(spans[i - 1])));
    }
    return heap;
}

static size_t free_and_release(struct heap *heap, struct span *span) {
    heap_give(heap, span);
    return heap_release(heap, 1, WORTHWHILE_HOLE);
}

Test(release, a_chunk_that_is_already_broken_up_goes_before_a_larger_hole) {
    const size_t sizes[] = {512 * KIB, 512 * KIB, 256 * KIB, 768 * KIB, MIB, 7 * MIB};
    struct span *spans[COUNT(sizes)];
    struct heap *heap = heap_with(sizes, COUNT(sizes), spans);
    char *second_chunk = spans[4]->start;
    assert_size(free_and_release(heap, spans[0]), 512 * KIB);
    heap_give(heap, spans[4]);
    assert_size(free_and_release(heap, spans[2]), 256 * KIB);
    assert_size(os_resident_bytes(second_chunk, CHUNK), CHUNK);
}

Test(release, a_hole_across_two_chunks_breaks_up_only_one) {
    const size_t sizes[] = {CHUNK - 256 * KIB, MIB, 8 * MIB - 768 * KIB};
    struct span *spans[COUNT(sizes)];
    struct heap *heap = heap_with(sizes, COUNT(sizes), spans);
    assert_size(free_and_release(heap, spans[1]), 768 * KIB);
    assert_size(os_resident_bytes(spans[0]->start, CHUNK), CHUNK);
}

Test(release, a_new_buffer_leaves_a_broken_up_chunk_alone_if_it_can) {
    /* This leaves 128 KiB warm at the end, where the buffer needs more new pages than in front. */
    const size_t sizes[] = {256 * KIB, 768 * KIB, 9 * MIB - 128 * KIB};
    struct span *spans[COUNT(sizes)];
    struct heap *heap = heap_with(sizes, COUNT(sizes), spans);
    assert_size(free_and_release(heap, spans[1]), 768 * KIB);
    heap_give(heap, spans[0]);
    struct growth growth = {0};
    struct span *span = heap_take_cold(heap, 512 * KIB, GRANULE, &growth);
    cr_assert(span && span->start == span_end(spans[2]));
}
