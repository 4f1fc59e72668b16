#include "tracking/producer.h"

#include "tracking/clock.h"
#include "tracking/report/report.h"
#include "tracking/sample.h"
#include "tracking/scope.h"

/* ---- The list of producers ---- */

static struct producer *producers;

static bool join(struct producer *producer, ta_profile *profile) {
    assert(profiler_is_entered() && !producer->device);
    producer->device = analysis_device(&profile->analysis, producer->id);
    if (!producer->device && profile->analysis.device_count == MAX_DEVICES) {
        ta_set_error(TA_ERROR_INVALID_STATE, "a profile can have %d devices at most", MAX_DEVICES);
        return false;
    }
    return (producer->device && producer->ops->join(producer, profile)) ||
           no_memory_for("the profiler's records");
}

bool producer_add(struct producer *producer) {
    assert(profiler_is_entered());
    producer->next = producers;
    producers = producer;
    if (producer->id.kind == TA_MEMORY_HOST && producer->source == TA_SOURCE_MAPPED) {
        mapped_source_add(&producer->mapped, producer->buffers);
    }
    return !profile_now() || join(producer, profile_now());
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

bool producers_join(ta_profile *profile) {
    for (struct producer *producer = producers; producer; producer = producer->next) {
        if (!join(producer, profile)) {
            producers_leave();
            return false;
        }
    }
    return true;
}

void producers_leave(void) {
    for (struct producer *producer = producers; producer; producer = producer->next) {
        producer->device = NULL;
        if (producer->ops->leave) {
            producer->ops->leave(producer);
        }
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
    assert(profiler_is_entered() && producer->device);
    if (profile->flags & TA_PROFILE_ONLY_NEW) {
        bool is_held = producer->id.kind == TA_MEMORY_HOST && producer->source != TA_SOURCE_MAPPED;
        buffer->number = is_held ? LEFT_OUT : NO_BUFFER;
        profile->sampler.left_out += is_held ? buffer->requested : 0;
        return true;
    }
    buffer->number =
        analysis_inherit(&profile->analysis, producer->device, buffer->requested, producer->source);
    if (buffer->number != NO_BUFFER) {
        TRACE(profile, RECORD_INHERIT, producer->device->number, buffer->requested,
              producer->source);
    }
    return buffer->number != NO_BUFFER;
}

bool producer_count_allocation(struct producer *producer, struct buffer *buffer) {
    assert(profiler_is_entered() && producer->device);
    ta_profile *profile = profile_now();
    struct scope *scope = current_scope();
    size_t size = buffer->requested;
    clock_read_if_due(profile, producer->device);
    buffer->number =
        analysis_allocate(&profile->analysis, producer->device, scope, size, producer->source);
    if (UNLIKELY(buffer->number == NO_BUFFER)) {
        return false;
    }
    TRACE(profile, RECORD_ALLOCATE, producer->device->number, size, scope_field(scope),
          producer->source);
    count_traffic(size);
    return true;
}

void producer_count_free(const struct buffer *buffer) {
    assert(profiler_is_entered() && profile_now());
    ta_profile *profile = profile_now();
    if (LIKELY(is_counted(buffer))) {
        const struct device *device = profile->analysis.buffers[buffer->number].device;
        sample_before_free(profile, device, buffer->requested);
        clock_read_if_due(profile, device);
        analysis_free(&profile->analysis, buffer->number);
        TRACE(profile, RECORD_FREE, buffer->number);
        count_traffic(buffer->requested);
    } else if (buffer->number == LEFT_OUT) {
        profile->sampler.left_out -= buffer->requested;
    }
}

/* A resize cannot be taken back. So if there is no memory to count the new size, the buffer is left
 * with no number, and out of the profile. */
void producer_count_resize(struct producer *producer, struct buffer *buffer, size_t size) {
    producer_count_free(buffer);
    buffer->requested = size;
    if (!producer_count_allocation(producer, buffer)) {
        producer_count_miss();
    }
}

void producer_count_miss(void) {
    assert(profiler_is_entered() && profile_now());
    profile_now()->analysis.missed++;
    TRACE(profile_now(), RECORD_MISS, 0);
}

void producer_count_reserved(struct producer *producer, ta_profile *profile, size_t change) {
    assert(profiler_is_entered() && producer->device);
    struct device *device = producer->device;
    clock_read(profile);
    device_set_reserved(device, device->reserved + change);
    TRACE(profile, RECORD_RESERVED, device->number, device->reserved);
}

bool producer_count_failure(struct producer *producer, size_t size, struct headroom headroom) {
    assert(profiler_is_entered() && producer->device);
    ta_profile *profile = profile_now();
    struct scope *scope = current_scope();
    clock_read(profile);
    if (!analysis_refuse(&profile->analysis, producer->device, scope, size, headroom)) {
        return false;
    }
    TRACE(profile, RECORD_REFUSE, producer->device->number, size, scope_field(scope),
          headroom.is_known ? headroom.free + 1 : 0, headroom.capacity, headroom.reserved,
          headroom.live);
    return true;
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
                          current_scope());
    }
    profiler_leave();
    ta_set_error(TA_ERROR_OUT_OF_MEMORY, "%s%s", ta_error_message(), context);
    return NULL;
}
