/* The guard: a wrapper for debugging, which finds misuse of buffers and names the op that
 * allocated them.
 *
 * A new buffer, unless it is from ta_calloc, reads as NaN in f16, bf16, f32 and f64. So does a
 * freed one, which waits in a quarantine before the upstream has it back. Each buffer lies between
 * two red zones of 256 bytes. A stray write is found when the buffer is freed, when it leaves the
 * quarantine, or by ta_guard_check.
 *
 * Each fault is reported once: to the callback, and then as the error of the thread that found it.
 * A bad free is TA_ERROR_INVALID_ARGUMENT and does nothing; the rest are TA_ERROR_INVALID_STATE. */
#ifndef TENSALLOC_GUARD_H
#define TENSALLOC_GUARD_H

#include <tensalloc/allocator.h>

/* Values never change. Later releases may add more. */
typedef enum ta_fault_kind {
    TA_FAULT_OVERRUN = 1,
    TA_FAULT_UNDERRUN = 2,
    TA_FAULT_WRITE_AFTER_FREE = 3,
    TA_FAULT_DOUBLE_FREE = 4,
    TA_FAULT_FOREIGN_FREE = 5,
    TA_FAULT_LEAK = 6,
} ta_fault_kind;

/* Valid during the callback only. */
typedef struct ta_fault {
    size_t struct_size;
    ta_fault_kind kind;
    const void *ptr;     /* the buffer; for a foreign free outside any, the pointer */
    size_t size;         /* its requested size; 0 if there is no buffer */
    ptrdiff_t offset;    /* from `ptr` to the first byte changed, or to a foreign free's pointer */
    const char *op;      /* that allocated it, cut at 127 bytes; "" outside a scope or a profile */
    size_t step;         /* in which it was allocated, from 1; 0 outside a profile */
    const char *message; /* all of this as one line */
} ta_fault;

typedef struct ta_guard_options {
    size_t struct_size;
    /* The most that the quarantine holds, counting red zones and records. The oldest buffers leave
     * first, and all leave at ta_trim or when the upstream is out of memory. A buffer larger than
     * this goes straight back to the upstream. */
    size_t quarantine_bytes;
    /* May be NULL. Runs on any thread, on several at once, with no lock held. It may use the guard,
     * except during the last release. */
    void (*on_fault)(void *context, const ta_fault *fault);
    void *context;
} ta_guard_options;

/* The defaults: ta_guard_options options = TA_GUARD_OPTIONS_INIT; */
#define TA_GUARD_OPTIONS_INIT {sizeof(ta_guard_options), (size_t)64 << 20, NULL, NULL}

/* Retains `upstream`, which must be host memory without streams. NULL options are the defaults.
 * NULL on failure. The last release reports each live buffer as a leak, and frees it. */
TA_API ta_allocator *ta_guard_new(ta_allocator *upstream, const ta_guard_options *options);

/* These two take a guard, or wrappers over one, and use the outermost guard that they find. */

/* Looks for stray writes around every live buffer and in the quarantine. TA_OK if the guard has
 * never found a fault other than a leak. Otherwise TA_ERROR_INVALID_STATE, with a message that
 * gives the number of faults and describes the first. */
TA_API ta_error ta_guard_check(ta_allocator *guard);

/* Reports every live buffer as a leak, at each call. TA_OK if there are none. */
TA_API ta_error ta_guard_check_leaks(ta_allocator *guard);

#endif
