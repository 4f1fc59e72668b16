#include "tracking/producer.h"

#include "tracking/clock.h"
#include "tracking/report/report.h"
#include "tracking/sample.h"
#include "tracking/scope.h"

/* ---- The list of producers ---- */

static struct producer *producers;

static bool join(struct producer *producer, ta_profile *profile) {
    assert(profiler_is_entered());
    struct device *device = analysis_device(&profile->analysis, producer->id);
    if (!device && profile->analysis.device_count == MAX_DEVICES) {
        ta_set_error(TA_ERROR_INVALID_STATE, "a profile can have %d devices at most", MAX_DEVICES);
        return false;
    }
    return (device && producer->ops->join(producer, profile)) ||
           no_memory_for("the profiler's records");
}

/* The producer has joined the profile, so this finds the device and cannot fail. */
static inline struct device *device_in(ta_profile *profile, const struct producer *producer) {
    return LIKELY(producer->device && profile == profile_now())
               ? producer->device
               : analysis_device(&profile->analysis, producer->id);
}

static void follow_first_profile(struct producer *producer) {
    ta_profile *first = profile_now();
    producer->device = first ? analysis_device(&first->analysis, producer->id) : NULL;
}

bool producer_add(struct producer *producer) {
    assert(profiler_is_entered());
    producer->next = producers;
    producers = producer;
    if (producer->id.kind == TA_MEMORY_HOST && producer->source == TA_SOURCE_MAPPED) {
        mapped_source_add(&producer->mapped, producer->buffers);
    }
    FOR_EACH_ACTIVE(profile) {
        if (!join(producer, profile)) {
            return false;
        }
    }
    follow_first_profile(producer);
    return true;
}

void producer_remove(struct producer *producer) {
    assert(profiler_is_entered());
    struct producer **link = &producers;
    while (*link != producer) {
        link = &(*link)->next;
    }
    *link = producer->next;
    mapped_source_remove(&producer->mapped);
}

const struct producer *producers_first(void) {
    assert(profiler_is_entered());
    return producers;
}

static bool move_numbers_to_rows(size_t column) {
    size_t count = 0;
    for (const struct producer *producer = producers; producer; producer = producer->next) {
        count += producer->buffers->count;
    }
    if (!number_rows_begin(count)) {
        return no_memory_for("the profiler's records");
    }
    for (const struct producer *producer = producers; producer; producer = producer->next) {
        struct buffer_map *map = producer->buffers;
        for (size_t i = 0; i <= map->mask; i++) {
            if (map->slots[i].ptr) {
                number_rows_move_in(&map->slots[i], column);
            }
        }
    }
    return true;
}

bool producers_join(ta_profile *profile) {
    if (profile_now() && !number_rows && !move_numbers_to_rows(profile_now()->column)) {
        return false;
    }
    for (struct producer *producer = producers; producer; producer = producer->next) {
        if (!join(producer, profile)) {
            return false;
        }
    }
    return true;
}

void producers_follow_profiles(void) {
    for (struct producer *producer = producers; producer; producer = producer->next) {
        follow_first_profile(producer);
        if (!profile_now() && producer->ops->leave) {
            producer->ops->leave(producer);
        }
    }
    if (!profile_now()) {
        number_rows_end();
    }
}

bool producer_join_from_map(struct producer *producer, ta_profile *profile) {
    struct buffer_map *map = producer->buffers;
    for (size_t i = 0; i <= map->mask; i++) {
        if (map->slots[i].ptr && !producer_count_older(producer, profile, &map->slots[i])) {
            return false;
        }
    }
    return true;
}

/* ---- When to sample ---- */

/* Reading the clock on every call would cost too much. So the clock is looked at only after 16 MiB
 * have been allocated or freed, where each call counts as 4 KiB at least. That is left to the start
 * of the next call, by when the program has written to the buffers, so that they show in RSS. */
static size_t unsampled_traffic;
static atomic_bool sample_is_due;

static inline void count_traffic(size_t bytes) {
    unsampled_traffic += bytes + 4 * KIB;
    if (UNLIKELY(unsampled_traffic >= 16 * MIB)) {
        unsampled_traffic = 0;
        atomic_store_explicit(&sample_is_due, true, memory_order_relaxed);
    }
}

void producer_sample_if_due(void) {
    if (UNLIKELY(atomic_load_explicit(&sample_is_due, memory_order_relaxed))) {
        atomic_store_explicit(&sample_is_due, false, memory_order_relaxed);
        sample_unless_recent();
    }
}

/* ---- Counting ---- */

bool producer_count_older(struct producer *producer, ta_profile *profile, struct buffer *buffer) {
    assert(profiler_is_entered());
    if (profile->flags & TA_PROFILE_ONLY_NEW) {
        bool is_held = producer->id.kind == TA_MEMORY_HOST && producer->source != TA_SOURCE_MAPPED;
        buffer_set_number(buffer, profile->column, is_held ? LEFT_OUT : NO_BUFFER);
        profile->sampler.left_out += is_held ? buffer->requested : 0;
        return true;
    }
    struct device *device = device_in(profile, producer);
    size_t number =
        analysis_inherit(&profile->analysis, device, buffer->requested, producer->source);
    buffer_set_number(buffer, profile->column, number);
    if (number != NO_BUFFER) {
        TRACE(profile, RECORD_INHERIT, device->number, buffer->requested, producer->source);
    }
    return number != NO_BUFFER;
}

/* Returns the buffer's number in that profile, or NO_BUFFER if there is no memory. */
static ALWAYS_INLINE size_t count_allocation_in(ta_profile *profile, struct device *device,
                                                size_t size, ta_source source) {
    struct scope *scope = current_scope(profile);
    clock_read_if_due(profile, device);
    size_t number = analysis_allocate(&profile->analysis, device, scope, size, source);
    if (LIKELY(number != NO_BUFFER)) {
        TRACE(profile, RECORD_ALLOCATE, device->number, size, scope_field(scope), source);
    }
    return number;
}

static void count_miss_in(ta_profile *profile) {
    profile->analysis.missed++;
    TRACE(profile, RECORD_MISS, 0);
}

/* For a buffer that cannot be refused. A profile with no memory to count it leaves it out. */
static NOINLINE void count_allocation_or_miss(const struct producer *producer,
                                              struct buffer *buffer) {
    FOR_EACH_ACTIVE(profile) {
        size_t number = count_allocation_in(profile, device_in(profile, producer),
                                            buffer->requested, producer->source);
        buffer_set_number(buffer, profile->column, number);
        if (number == NO_BUFFER) {
            count_miss_in(profile);
        }
    }
}

bool producer_count_allocation(struct producer *producer, struct buffer *buffer) {
    assert(profiler_is_entered() && producer->device);
    if (UNLIKELY(number_rows)) {
        if (!number_rows_add(buffer)) {
            return false;
        }
        /* What one profile has counted cannot be taken back if the next has no memory. */
        count_allocation_or_miss(producer, buffer);
    } else {
        buffer->number = count_allocation_in(profile_now(), producer->device, buffer->requested,
                                             producer->source);
        if (UNLIKELY(buffer->number == NO_BUFFER)) {
            return false;
        }
    }
    count_traffic(buffer->requested);
    return true;
}

static ALWAYS_INLINE void count_free_in(ta_profile *profile, size_t number, size_t size) {
    if (LIKELY(is_counted(number))) {
        const struct device *device = profile->analysis.buffers[number].device;
        sample_before_free(profile, device, size);
        clock_read_if_due(profile, device);
        analysis_free(&profile->analysis, number);
        TRACE(profile, RECORD_FREE, number);
    } else if (number == LEFT_OUT) {
        profile->sampler.left_out -= size;
    }
}

static NOINLINE void count_free_in_each(const struct buffer *buffer) {
    FOR_EACH_ACTIVE(profile) {
        count_free_in(profile, buffer_number(buffer, profile->column), buffer->requested);
    }
}

void producer_count_free(const struct buffer *buffer) {
    assert(profiler_is_entered() && profile_now());
    if (UNLIKELY(number_rows)) {
        count_free_in_each(buffer);
        number_rows_remove(buffer);
    } else {
        count_free_in(profile_now(), buffer->number, buffer->requested);
    }
    count_traffic(buffer->requested);
}

void producer_count_resize(struct producer *producer, struct buffer *buffer, size_t size) {
    assert(profiler_is_entered() && profile_now());
    count_free_in_each(buffer);
    count_traffic(buffer->requested);
    buffer->requested = size;
    count_allocation_or_miss(producer, buffer);
    count_traffic(size);
}

void producer_count_miss(void) {
    assert(profiler_is_entered() && profile_now());
    FOR_EACH_ACTIVE(profile) { count_miss_in(profile); }
}

void producer_count_reserved(struct producer *producer, ta_profile *profile, size_t change) {
    assert(profiler_is_entered());
    struct device *device = device_in(profile, producer);
    clock_read(profile);
    device_set_reserved(device, device->reserved + change);
    TRACE(profile, RECORD_RESERVED, device->number, device->reserved);
}

bool producer_count_failure(struct producer *producer, size_t size, struct headroom headroom) {
    assert(profiler_is_entered() && producer->device);
    bool counted = true;
    FOR_EACH_ACTIVE(profile) {
        struct device *device = device_in(profile, producer);
        struct scope *scope = current_scope(profile);
        clock_read(profile);
        if (analysis_refuse(&profile->analysis, device, scope, size, headroom)) {
            TRACE(profile, RECORD_REFUSE, device->number, size, scope_field(scope),
                  headroom.is_known ? headroom.free + 1 : 0, headroom.capacity, headroom.reserved,
                  headroom.live);
        } else {
            counted = false;
        }
    }
    return counted;
}

void *producer_explain_failure(struct producer *producer, size_t size) {
    if (ta_error_code() != TA_ERROR_OUT_OF_MEMORY) {
        return NULL;
    }
    char context[768] = "";
    profiler_enter();
    if (producer->device) {
        producer_count_failure(producer, size, (struct headroom){0});
        report_exhaustion(context, sizeof context, &profile_now()->analysis, producer->device,
                          current_scope(profile_now()));
    }
    profiler_leave();
    ta_set_error(TA_ERROR_OUT_OF_MEMORY, "%s%s", ta_error_message(), context);
    return NULL;
}
