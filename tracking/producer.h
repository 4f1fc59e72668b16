/* A producer tells profiles of the buffers on one device. Each profiled allocator is one, and so is
 * each observer.
 *
 * It knows its live buffers even between profiles, because those made before a profile, the weights
 * above all, are most of many peaks. A function here needs the profiler's lock unless it says
 * otherwise. */
#ifndef TRACKING_PRODUCER_H
#define TRACKING_PRODUCER_H

#include "alloc/wrappers/buffer_map.h"
#include "tracking/profiler.h"

/* In place of a number, for a host buffer that TA_PROFILE_ONLY_NEW leaves out and samples must know
 * of. Any other buffer that it leaves out has NO_BUFFER. */
#define LEFT_OUT (NO_BUFFER - 1)

static inline bool is_counted(size_t number) { return number < LEFT_OUT; }

struct producer;

struct producer_ops {
    /* Counts each live buffer in a profile that is beginning. False if there is no memory. */
    bool (*join)(struct producer *producer, ta_profile *profile);
    /* May be NULL. Called when the last profile ends or fails to begin, even if `join` was not. */
    void (*leave)(struct producer *producer);
};

struct producer {
    struct device *device; /* in the first active profile; NULL between profiles */
    const struct producer_ops *ops;
    struct device_id id;
    ta_source source;
    /* During a profile this has every live buffer, with its numbers as buffer_numbers.h says. One
     * is NO_BUFFER if there was no memory to count the buffer. */
    struct buffer_map *buffers;
    struct producer *next;
    struct mapped_source mapped;
};

/* ---- The list of producers ---- */

/* Adds one that has no buffers and whose `device` is NULL, and joins it to the active profiles.
 * False, with the error set, if that fails; it must be removed even then. */
bool producer_add(struct producer *producer);
void producer_remove(struct producer *producer);

/* The rest follow by `next`. NULL if there are none. */
const struct producer *producers_first(void);

/* Joins all of them to a profile that is not yet listed as active. False with the error set. */
bool producers_join(ta_profile *profile);
/* Call it after that, even if it failed, once the list of active profiles is as it will stay; and
 * when one has been taken off the list. */
void producers_follow_profiles(void);

/* The `join` of a producer that keeps `buffers` up to date between profiles too. */
bool producer_join_from_map(struct producer *producer, ta_profile *profile);

/* ---- Counting, in every active profile unless one is given. There must be one. ---- */

/* These set the buffer's number, and return false if there is no memory to count it. An older
 * buffer is one that was alive before the profile. */
bool producer_count_older(struct producer *producer, ta_profile *profile, struct buffer *buffer);
bool producer_count_allocation(struct producer *producer, struct buffer *buffer);

void producer_count_free(const struct buffer *buffer);
/* Counts a free and then an allocation, and updates the buffer's size. */
void producer_count_resize(struct producer *producer, struct buffer *buffer, size_t size);
/* For a buffer that is in use although there was no memory to count it. */
void producer_count_miss(void);
/* Adds to the bytes reserved on the producer's device. `change` wraps around to subtract. */
void producer_count_reserved(struct producer *producer, ta_profile *profile, size_t change);
/* For a request that ran out of memory. False if there is no memory to count it. */
bool producer_count_failure(struct producer *producer, size_t size, struct headroom headroom);

/* ---- Call these without the lock. ---- */

/* Samples the process if enough has been counted since the last time. Call it before counting. */
void producer_sample_if_due(void);

/* For an allocation that has just failed. If it ran out of memory, this counts the failure and adds
 * the running op and the largest holders to the error's message. Returns NULL. */
void *producer_explain_failure(struct producer *producer, size_t size);

#endif
