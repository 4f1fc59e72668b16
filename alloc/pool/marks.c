#include "alloc/pool/marks.h"

#include "alloc/error.h"
#include "alloc/pool/zeroing.h"

#define GAP GRANULE

static struct marks *marks_of(ta_allocator *self) { return &((struct pool *)self)->marks; }

static void *marked_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    struct marks *marks = marks_of(self);
    void *ptr =
        marks->unmarked->allocate(self, min_size(size + GAP, PTRDIFF_MAX), alignment, stream);
    if (!ptr) {
        return NULL;
    }
    if (!records_add_and_lock(&marks->records, ptr, size)) {
        marks->unmarked->deallocate(self, ptr, stream);
        return error_out_of_memory(size, "no room for the pool's records");
    }
    marks->live_bytes += size;
    records_unlock(&marks->records);
    checker_allow(marks->checker, ptr, size);
    checker_note_allocation(marks->leak_checker, ptr, size);
    return ptr;
}

static void *marked_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    void *ptr = marked_allocate(self, size, alignment, TA_STREAM_NONE);
    if (ptr) {
        pool_clear((struct pool *)self, ptr, size);
        checker_define(marks_of(self)->checker, ptr, size);
    }
    return ptr;
}

static void marked_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    struct marks *marks = marks_of(self);
    checker_note_free(marks->leak_checker, ptr);
    struct buffer buffer;
    if (!records_remove_and_lock(&marks->records, ptr, &buffer)) {
        allocator_foreign_pointer(self, ptr);
        return;
    }
    marks->live_bytes -= buffer.requested;
    records_unlock(&marks->records);
    checker_forbid(marks->checker, ptr, buffer.requested);
    marks->unmarked->deallocate(self, ptr, stream);
}

/* All of an allocated size may be used, so it cannot include what is forbidden. */
static size_t marked_size(ta_allocator *self, const void *ptr) {
    return allocator_size_or_error(self, ptr, records_size_of(&marks_of(self)->records, ptr));
}

static void marked_stats(ta_allocator *self, ta_stats *stats) {
    struct marks *marks = marks_of(self);
    marks->unmarked->stats(self, stats);
    lock_acquire(&marks->listed.lock);
    stats->live_bytes = marks->live_bytes;
    lock_release(&marks->listed.lock);
}

static void marked_destroy(ta_allocator *self) {
    struct marks *marks = marks_of(self);
    for (size_t i = 0; i <= marks->records.map.mask; i++) {
        if (marks->records.map.slots[i].ptr) {
            checker_note_free(marks->leak_checker, marks->records.map.slots[i].ptr);
        }
    }
    listed_lock_destroy(&marks->listed);
    buffer_map_destroy(&marks->records.map);
    marks->unmarked->destroy(self);
}

void pool_start_marking(struct pool *pool, enum checker checker, bool is_over_a_pool) {
    struct marks *marks = &pool->marks;
    marks->unmarked = pool->base.ops;
    marks->ops = *marks->unmarked;
    marks->ops.allocate = marked_allocate;
    marks->ops.allocate_zeroed = marked_allocate_zeroed;
    marks->ops.deallocate = marked_deallocate;
    marks->ops.resize = NULL;
    marks->ops.allocated_size = marked_size;
    marks->ops.stats = marked_stats;
    marks->ops.destroy = marked_destroy;
    pool->base.ops = &marks->ops;
    marks->checker = checker;
    /* Memcheck's search for leaks aborts at a buffer that lies inside another pool's. */
    marks->leak_checker = is_over_a_pool ? CHECKER_NONE : checker;
    records_init(&marks->records, &marks->listed.lock);
    listed_lock_init(&marks->listed, NULL, NULL);
    /* A checker is told of a whole region as it arrives, so it has to be mapped by then. */
    pool->heap.regions.can_map_on_demand = false;
    /* Valgrind would take the source of a move for unmapped. */
    pool->heap.regions.can_move &= checker != CHECKER_MEMCHECK;
}
