/* Observers: producers whose buffers come from an allocator that is not ours. */
#include "alloc/device_type.h"
#include "alloc/error.h"
#include "alloc/sized_struct.h"
#include "tracking/producer.h"
#include "tracking/sample.h"

#include <stdlib.h>
#include <tensalloc/observed.h>

struct ta_observer {
    struct producer producer; /* first, so that either pointer gives the other */
    struct buffer_map buffers;
    bool knows_reserved;
    size_t reserved;
    size_t live;
    ta_allocator *allocator; /* retained, or NULL */
    struct sampled_allocator sampled;
};

/* No allocator vouches for these sizes, so their sums over all observers are kept under a limit.
 * Then no device's live bytes can overflow, whichever observers a later profile finds. */
static const size_t MOST_BYTES = (size_t)1 << 62;
static size_t all_live_bytes;
static size_t all_reserved_bytes;

static ta_error refuse_sum(size_t bytes) {
    return ta_set_error(TA_ERROR_OVERFLOW,
                        "with these %zu bytes, the observers would have more than 2^62", bytes);
}

static ta_error refuse_for_memory(const char *what) {
    no_memory_for(what);
    return TA_ERROR_OUT_OF_MEMORY;
}

/* ---- Records. These need the lock. ---- */

/* `change` wraps around for a free. */
static void change_live_bytes(ta_observer *observer, size_t change) {
    const struct producer *producer = &observer->producer;
    observer->live += change;
    all_live_bytes += change;
    if (producer->id.kind == TA_MEMORY_HOST && producer->source != TA_SOURCE_MAPPED &&
        !observer->sampled.layer) {
        sample_change_foreign_bytes(change);
    }
}

static void count_free(ta_observer *observer, const struct buffer *buffer) {
    if (observer->producer.device) {
        producer_count_free(buffer);
    }
    change_live_bytes(observer, -buffer->requested);
}

static bool remove_record(ta_observer *observer, const void *address) {
    struct buffer *buffer = buffer_map_find(&observer->buffers, address);
    if (buffer) {
        count_free(observer, buffer);
        buffer_map_remove(&observer->buffers, buffer);
    }
    return buffer != NULL;
}

/* Returns the code of a failure, and leaves it to the caller to set the error. */
static ta_error add_record(ta_observer *observer, const void *address, size_t size) {
    struct producer *producer = &observer->producer;
    struct buffer buffer = {.ptr = address, .requested = size};
    if (size > MOST_BYTES - all_live_bytes) {
        return TA_ERROR_OVERFLOW;
    }
    if (!buffer_map_reserve(&observer->buffers) ||
        (producer->device && !producer_count_allocation(producer, &buffer))) {
        if (producer->device) {
            producer_count_miss();
        }
        return TA_ERROR_OUT_OF_MEMORY;
    }
    *buffer_map_insert(&observer->buffers, address) = buffer;
    change_live_bytes(observer, size);
    return TA_OK;
}

static void set_reserved(ta_observer *observer, size_t bytes) {
    size_t change = bytes - observer->reserved;
    if (observer->producer.device && (change != 0 || !observer->knows_reserved)) {
        FOR_EACH_ACTIVE(profile) { producer_count_reserved(&observer->producer, profile, change); }
    }
    all_reserved_bytes += change;
    observer->reserved = bytes;
    observer->knows_reserved = true;
}

static bool join(struct producer *producer, ta_profile *profile) {
    const ta_observer *observer = (const ta_observer *)producer;
    if (observer->knows_reserved) {
        producer_count_reserved(producer, profile, observer->reserved);
    }
    return producer_join_from_map(producer, profile);
}

static const struct producer_ops observer_ops = {.join = join};

/* ---- Making and destroying one ---- */

static ta_error read_options(ta_observer_options *ours, const ta_observer_options *theirs) {
    static const struct struct_layout layout = {"ta_observer_options",
                                                SIZE_THROUGH(ta_observer_options, device_type),
                                                sizeof(ta_observer_options)};
    *ours = (ta_observer_options){.struct_size = sizeof *ours};
    ta_error error = theirs ? sized_struct_read(&layout, ours, theirs) : TA_OK;
    if (error != TA_OK) {
        return error;
    }
    if ((unsigned)ours->source > TA_SOURCE_MAPPED) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "%d is not a source", (int)ours->source);
    }
    if ((unsigned)ours->kind > TA_MEMORY_DEVICE) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "%d is not a kind of memory",
                            (int)ours->kind);
    }
    if (ours->kind != TA_MEMORY_DEVICE) {
        return TA_OK;
    }
    if (ours->device < 0) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "the device is %d: it may not be negative",
                            ours->device);
    }
    return device_type_check(ours->device_type);
}

ta_observer *ta_observer_new(const ta_observer_options *options) {
    ta_observer_options chosen;
    if (read_options(&chosen, options) != TA_OK) {
        return NULL;
    }
    if (profiler_is_entered()) {
        ta_set_error(TA_ERROR_INVALID_STATE,
                     "cannot make an observer inside the profiler's own call to malloc");
        return NULL;
    }
    ta_observer *observer = calloc(1, sizeof *observer);
    if (!observer) {
        return no_memory_for("an observer");
    }
    buffer_map_init(&observer->buffers);
    observer->producer =
        (struct producer){.ops = &observer_ops,
                          .id = device_id_of(chosen.kind, chosen.device_type, chosen.device),
                          .source = chosen.source,
                          .buffers = &observer->buffers};
    observer->allocator = ta_retain(chosen.allocator);
    profiler_enter();
    if (observer->allocator) {
        sample_add_allocator(&observer->sampled, observer->allocator);
    }
    bool joined = producer_add(&observer->producer);
    profiler_leave();
    if (!joined) {
        ta_observer_free(observer);
        return NULL;
    }
    return observer;
}

void ta_observer_free(ta_observer *observer) {
    if (!observer) {
        return;
    }
    profiler_enter();
    for (size_t i = 0; i <= observer->buffers.mask; i++) {
        if (observer->buffers.slots[i].ptr) {
            count_free(observer, &observer->buffers.slots[i]);
        }
    }
    if (observer->knows_reserved) {
        set_reserved(observer, 0);
    }
    producer_remove(&observer->producer);
    sample_remove_allocator(&observer->sampled);
    buffer_map_destroy(&observer->buffers);
    profiler_leave();
    ta_release(observer->allocator);
    free(observer);
}

/* ---- Reports ---- */

bool ta_in_profiler(void) { return profiler_is_entered(); }

/* Takes the lock. False if this thread has it already, which means that the report is of memory
 * that the profiler is getting from malloc for itself. */
static bool begin_report(void) {
    if (UNLIKELY(profiler_is_entered())) {
        return false;
    }
    producer_sample_if_due();
    profiler_enter();
    return true;
}

ta_error ta_observe_alloc(ta_observer *observer, const void *address, size_t size) {
    if (!observer || (!address && size > 0)) {
        return error_null_argument(__func__, observer ? "address" : "observer");
    }
    if (size == 0 || !begin_report()) {
        return TA_OK;
    }
    remove_record(observer, address);
    ta_error error = add_record(observer, address, size);
    profiler_leave();
    if (LIKELY(error == TA_OK)) {
        return TA_OK;
    }
    return error == TA_ERROR_OVERFLOW ? refuse_sum(size) : refuse_for_memory("an observed buffer");
}

bool ta_observe_free(ta_observer *observer, const void *address) {
    if (!observer || !address || !begin_report()) {
        return false;
    }
    bool known = remove_record(observer, address);
    profiler_leave();
    return known;
}

ta_error ta_observe_reserved(ta_observer *observer, size_t bytes) {
    if (!observer) {
        return error_null_argument(__func__, "observer");
    }
    if (!begin_report()) {
        return TA_OK;
    }
    bool fits = bytes <= MOST_BYTES - (all_reserved_bytes - observer->reserved);
    if (fits) {
        set_reserved(observer, bytes);
    }
    profiler_leave();
    return fits ? TA_OK : refuse_sum(bytes);
}

/* `headroom` lacks the observer's own figures. */
static ta_error report_failure(ta_observer *observer, size_t size, struct headroom headroom) {
    if (size == 0 || !begin_report()) {
        return TA_OK;
    }
    if (headroom.is_known && observer->knows_reserved) {
        headroom.reserved = observer->reserved;
        headroom.live = observer->live;
    } else {
        headroom = (struct headroom){0};
    }
    struct producer *producer = &observer->producer;
    bool counted = !producer->device || producer_count_failure(producer, size, headroom);
    profiler_leave();
    return counted ? TA_OK : refuse_for_memory("a failed request");
}

ta_error ta_observe_failure(ta_observer *observer, size_t size) {
    return observer ? report_failure(observer, size, (struct headroom){0})
                    : error_null_argument(__func__, "observer");
}

ta_error ta_observe_exhaustion(ta_observer *observer, size_t size, size_t free_bytes,
                               size_t capacity) {
    struct headroom headroom = {
        .is_known = true, .free = min_size(free_bytes, MOST_BYTES), .capacity = capacity};
    return observer ? report_failure(observer, size, headroom)
                    : error_null_argument(__func__, "observer");
}
