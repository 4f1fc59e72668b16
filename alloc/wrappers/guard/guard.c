/* The guard. A freed block waits in the quarantine, where a write to it can still be found, and
 * then goes back to the upstream. Its record is kept a while longer in the history, so that the
 * report of a late double free can still name the op. */
#include "alloc/allocator.h"
#include "alloc/error.h"
#include "alloc/os/listed_lock.h"
#include "alloc/preconditions.h"
#include "alloc/sized_struct.h"
#include "alloc/wrappers/buffer_map.h"
#include "alloc/wrappers/guard/finding.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { HISTORY_LENGTH = 1024 };

struct queue {
    struct block *oldest, *newest;
    size_t count;
    size_t bytes;
};

struct guard {
    ta_allocator base;
    ta_guard_options options;
    struct listed_lock listed;
    struct buffer_map blocks; /* every block that has not gone back to the upstream */
    struct queue quarantine;
    struct queue history;
    size_t live_bytes;
    size_t faults;
    struct finding first_fault;
};

static const struct struct_layout options_layout = {
    "ta_guard_options", SIZE_THROUGH(ta_guard_options, context), sizeof(ta_guard_options)};

static struct guard *as_guard(ta_allocator *self) { return (struct guard *)self; }
static void lock(struct guard *guard) { lock_acquire(&guard->listed.lock); }
static void unlock(struct guard *guard) { lock_release(&guard->listed.lock); }

/* What a block counts for against the bound of the quarantine. */
static size_t cost_of(const struct block *block) { return block_span(block) + sizeof *block; }

static void enqueue(struct queue *queue, struct block *block) {
    block->next = NULL;
    *(queue->oldest ? &queue->newest->next : &queue->oldest) = block;
    queue->newest = block;
    queue->count++;
    queue->bytes += cost_of(block);
}

static struct block *dequeue(struct queue *queue) {
    struct block *block = queue->oldest;
    assert(block && queue->count > 0 && queue->bytes >= cost_of(block));
    queue->oldest = block->next;
    queue->count--;
    queue->bytes -= cost_of(block);
    return block;
}

/* These two need the lock. */

static struct block *find_block(const struct guard *guard, const void *ptr) {
    const struct buffer *entry = buffer_map_find(&guard->blocks, ptr);
    return entry ? entry->block : NULL;
}

/* Iterates over the blocks. Start `*slot` at 0; the result is NULL after the last. */
static struct block *next_block(const struct guard *guard, size_t *slot) {
    while (*slot <= guard->blocks.mask) {
        const struct buffer *entry = &guard->blocks.slots[(*slot)++];
        if (entry->ptr) {
            return entry->block;
        }
    }
    return NULL;
}

/* ---- Reporting ---- */

static void report(struct guard *guard, const struct finding *finding) {
    ta_fault_kind kind = finding->damage.kind;
    lock(guard);
    if (kind != TA_FAULT_LEAK && guard->faults++ == 0) {
        guard->first_fault = *finding;
    }
    unlock(guard);
    char text[FINDING_TEXT_SIZE];
    ta_fault fault = finding_describe(finding, text);
    if (guard->options.on_fault) {
        guard->options.on_fault(guard->options.context, &fault);
    }
    bool bad_free = kind == TA_FAULT_DOUBLE_FREE || kind == TA_FAULT_FOREIGN_FREE;
    ta_set_error(bad_free ? TA_ERROR_INVALID_ARGUMENT : TA_ERROR_INVALID_STATE, "%s", text);
}

/* This reads and repairs the block without the lock, so no other thread may be able to check it. */
static void report_damage(struct guard *guard, const struct block *block) {
    for (struct damage damage; block_find_damage(block, &damage);) {
        block_repair(block, damage);
        report(guard, &(struct finding){.damage = damage, .block = *block});
    }
}

/* The block that a bad free of `ptr` was most likely meant for, or NULL. Needs the lock. */
static const struct block *block_meant_by(const struct guard *guard, const void *ptr) {
    const struct block *meant = find_block(guard, ptr);
    if (meant) {
        return meant;
    }
    for (const struct block *past = guard->history.oldest; past; past = past->next) {
        meant = past->ptr == ptr ? past : meant;
    }
    const struct block *block;
    for (size_t slot = 0; !meant && (block = next_block(guard, &slot));) {
        bool inside = (uintptr_t)ptr - (uintptr_t)(block->ptr - block->lead) < block_span(block);
        meant = inside ? block : NULL;
    }
    return meant;
}

static void guard_foreign_free(ta_allocator *self, void *ptr) {
    struct guard *guard = as_guard(self);
    struct finding finding = {.damage.kind = TA_FAULT_FOREIGN_FREE, .block.ptr = ptr};
    lock(guard);
    const struct block *block = block_meant_by(guard, ptr);
    if (block) {
        finding.block = *block;
        finding.damage.first = (char *)ptr - block->ptr;
        if (block->ptr == ptr && block->state != BLOCK_LIVE) {
            finding.damage.kind = TA_FAULT_DOUBLE_FREE;
        }
    }
    unlock(guard);
    report(guard, &finding);
}

/* ---- Freeing ---- */

static void give_back(struct guard *guard, const struct block *block) {
    ta_free(guard->base.upstream, block->ptr - block->lead);
}

/* Moves the record to the history, drops the lock, and frees the block. */
static void retire_and_unlock(struct guard *guard, struct block *block) {
    assert(block->state != BLOCK_LIVE);
    struct block copy = *block;
    buffer_map_remove(&guard->blocks, buffer_map_find(&guard->blocks, block->ptr));
    enqueue(&guard->history, block);
    struct block *forgotten =
        guard->history.count > HISTORY_LENGTH ? dequeue(&guard->history) : NULL;
    unlock(guard);
    free(forgotten);
    report_damage(guard, &copy);
    give_back(guard, &copy);
}

/* Frees the oldest blocks until at most `bound` bytes are left. */
static void shrink_quarantine(struct guard *guard, size_t bound) {
    lock(guard);
    /* Other threads may keep adding blocks, so the loop is bounded by the number there now. */
    for (size_t left = guard->quarantine.count; left > 0 && guard->quarantine.bytes > bound;
         left--) {
        retire_and_unlock(guard, dequeue(&guard->quarantine));
        lock(guard);
    }
    unlock(guard);
}

static void guard_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    (void)stream;
    struct guard *guard = as_guard(self);
    char op[OP_NAME_SIZE] = "";
    name_running_op(op);
    lock(guard);
    struct block *block = find_block(guard, ptr);
    if (!block || block->state != BLOCK_LIVE) {
        unlock(guard);
        guard_foreign_free(self, ptr);
        return;
    }
    block->state = BLOCK_BEING_FREED;
    memcpy(block->freed_in, op, sizeof op);
    assert(guard->live_bytes >= block->size);
    guard->live_bytes -= block->size;
    unlock(guard);

    report_damage(guard, block);
    block_fill_freed(block);

    lock(guard);
    if (cost_of(block) > guard->options.quarantine_bytes) {
        retire_and_unlock(guard, block);
        return;
    }
    block->state = BLOCK_FREED;
    enqueue(&guard->quarantine, block);
    unlock(guard);
    shrink_quarantine(guard, guard->options.quarantine_bytes);
}

static void guard_trim(ta_allocator *self) { shrink_quarantine(as_guard(self), 0); }

/* ---- Allocating ---- */

/* Sets `block->ptr`. If the upstream is out of memory, it empties the quarantine and retries. */
static bool take_from_upstream(struct guard *guard, struct block *block, size_t alignment) {
    ta_allocator *upstream = guard->base.upstream;
    if (block_span(block) > PTRDIFF_MAX) {
        error_out_of_memory(block->size, "no room for the guard's red zones");
        return false;
    }
    char *start = ta_alloc(upstream, block_span(block), alignment);
    if (!start && ta_error_code() == TA_ERROR_OUT_OF_MEMORY) {
        shrink_quarantine(guard, 0);
        start = ta_alloc(upstream, block_span(block), alignment);
    }
    block->ptr = start ? start + block->lead : NULL;
    return start != NULL;
}

static bool add_record(struct guard *guard, struct block *block) {
    lock(guard);
    bool has_room = buffer_map_reserve(&guard->blocks);
    if (has_room) {
        buffer_map_insert(&guard->blocks, block->ptr)->block = block;
        guard->live_bytes += block->size;
    }
    unlock(guard);
    return has_room;
}

static void *allocate(struct guard *guard, size_t size, size_t alignment, bool zeroed) {
    assert(is_checked_request(&guard->base, size, alignment));
    struct block *block = malloc(sizeof *block);
    if (block) {
        *block = (struct block){.size = size, .lead = max_size(alignment, RED_ZONE)};
        block->step = name_running_op(block->allocated_in);
        if (!take_from_upstream(guard, block, alignment)) {
            free(block);
            return NULL;
        }
        block_fill_new(block, zeroed);
        if (add_record(guard, block)) {
            return block->ptr;
        }
        give_back(guard, block);
        free(block);
    }
    return error_out_of_memory(size, "no room for the guard's records");
}

static void *guard_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    (void)stream;
    return allocate(as_guard(self), size, alignment, false);
}

static void *guard_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    return allocate(as_guard(self), size, alignment, true);
}

/* ---- The other slots ---- */

static size_t size_or_zero(struct guard *guard, const void *ptr) {
    lock(guard);
    const struct block *block = find_block(guard, ptr);
    size_t size = block && block->state == BLOCK_LIVE ? block->size : 0;
    unlock(guard);
    return size;
}

static size_t guard_size(ta_allocator *self, const void *ptr) {
    return allocator_size_or_error(self, ptr, size_or_zero(as_guard(self), ptr));
}

static bool guard_owns(ta_allocator *self, const void *ptr) {
    return size_or_zero(as_guard(self), ptr) > 0;
}

static void guard_stats(ta_allocator *self, ta_stats *stats) {
    struct guard *guard = as_guard(self);
    forward_stats(self, stats);
    lock(guard);
    stats->live_bytes = guard->live_bytes;
    stats->idle_bytes += guard->quarantine.bytes - guard->quarantine.count * sizeof(struct block);
    unlock(guard);
}

static void guard_destroy(ta_allocator *self) {
    struct guard *guard = as_guard(self);
    shrink_quarantine(guard, 0);
    struct block *block;
    for (size_t slot = 0; (block = next_block(guard, &slot));) {
        /* In a forked child, a block that another thread was freeing is here but is no leak. */
        if (block->state == BLOCK_LIVE) {
            report_damage(guard, block);
            report(guard, &(struct finding){.damage.kind = TA_FAULT_LEAK, .block = *block});
        }
        give_back(guard, block);
        free(block);
    }
    while (guard->history.oldest) {
        free(dequeue(&guard->history));
    }
    listed_lock_destroy(&guard->listed);
    buffer_map_destroy(&guard->blocks);
    allocator_release(self->upstream);
    free(guard);
}

static const struct allocator_ops guard_ops = {
    .allocate = guard_allocate,
    .deallocate = guard_deallocate,
    .allocate_zeroed = guard_allocate_zeroed,
    .requested_size = guard_size,
    .allocated_size = guard_size,
    .owns = guard_owns,
    .stats = guard_stats,
    .trim = guard_trim,
    .destroy = guard_destroy,
    .foreign_free = guard_foreign_free,
};

ta_allocator *ta_guard_new(ta_allocator *upstream, const ta_guard_options *options) {
    ta_guard_options ours = TA_GUARD_OPTIONS_INIT;
    if (!upstream) {
        error_null_argument(__func__, "upstream");
        return NULL;
    }
    if (options && sized_struct_read(&options_layout, &ours, options)) {
        return NULL;
    }
    if (upstream->kind == TA_MEMORY_DEVICE || ta_allocator_can(upstream, TA_CAN_ORDER_STREAMS)) {
        ta_set_error(TA_ERROR_UNSUPPORTED,
                     "a guard writes to its buffers at once, so it cannot wrap '%s', whose memory "
                     "is on a device or is used on streams",
                     upstream->name);
        return NULL;
    }
    struct guard *guard = calloc(1, sizeof *guard);
    if (!guard) {
        return error_out_of_memory(sizeof *guard, "no room for a guard");
    }
    allocator_init_wrapper(&guard->base, &guard_ops, "guard", upstream,
                           (upstream->capabilities & TA_CAN_TELL_STATS) |
                               TA_CAN_TELL_REQUESTED_SIZE | TA_CAN_TELL_ALLOCATED_SIZE |
                               TA_CAN_TELL_OWNERSHIP);
    guard->options = ours;
    buffer_map_init(&guard->blocks);
    listed_lock_init(&guard->listed, NULL, NULL);
    return &guard->base;
}

/* ---- Checks. They gather findings under the lock, and report them after it. ---- */

static bool gather(struct finding **list, const struct block *block, struct damage damage) {
    struct finding *finding = malloc(sizeof *finding);
    if (finding) {
        *finding = (struct finding){damage, *block, *list};
        *list = finding;
    }
    return finding != NULL;
}

static bool gather_damage(struct finding **list, const struct block *block) {
    struct damage damage;
    while (block->state != BLOCK_BEING_FREED && block_find_damage(block, &damage)) {
        if (!gather(list, block, damage)) {
            return false;
        }
        block_repair(block, damage);
    }
    return true;
}

static bool gather_leak(struct finding **list, const struct block *block) {
    return block->state != BLOCK_LIVE ||
           gather(list, block, (struct damage){.kind = TA_FAULT_LEAK});
}

/* Reports what `gather_from` finds in each block. Returns TA_OK if it finds nothing. */
static ta_error check_each(struct guard *guard,
                           bool (*gather_from)(struct finding **, const struct block *)) {
    struct finding *list = NULL;
    bool complete = true;
    lock(guard);
    const struct block *block;
    for (size_t slot = 0; complete && (block = next_block(guard, &slot));) {
        complete = gather_from(&list, block);
    }
    unlock(guard);
    ta_error result = list ? TA_ERROR_INVALID_STATE : TA_OK;
    for (struct finding *next; list; list = next) {
        next = list->next;
        report(guard, list);
        free(list);
    }
    return complete ? result
                    : ta_set_error(TA_ERROR_OUT_OF_MEMORY,
                                   "out of memory: no room for all of the guard's findings");
}

ta_error ta_guard_check(ta_allocator *guard) {
    struct guard *found = as_guard(allocator_find_layer(guard, &guard_ops, "guard", __func__));
    if (!found || check_each(found, gather_damage) == TA_ERROR_OUT_OF_MEMORY) {
        return ta_error_code();
    }
    lock(found);
    size_t faults = found->faults;
    struct finding first = found->first_fault;
    unlock(found);
    if (faults == 0) {
        return TA_OK;
    }
    char text[FINDING_TEXT_SIZE];
    return ta_set_error(TA_ERROR_INVALID_STATE, "the guard has found %zu %s %s", faults,
                        faults == 1 ? "fault:" : "faults, first",
                        finding_describe(&first, text).message);
}

ta_error ta_guard_check_leaks(ta_allocator *guard) {
    struct guard *found = as_guard(allocator_find_layer(guard, &guard_ops, "guard", __func__));
    return found ? check_each(found, gather_leak) : ta_error_code();
}
