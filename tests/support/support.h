/* What the C suites share. Criterion runs each test in a process of its own. */
#ifndef TESTS_SUPPORT_SUPPORT_H
#define TESTS_SUPPORT_SUPPORT_H

#include "alloc/compiler.h"

#include <criterion/criterion.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <tensalloc/tensalloc.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The sanitizers' shadow memory distorts RSS and faults, and does not fit an address limit. */
#ifdef TA_RECORDS_FROM_MALLOC
#define SANITIZED true
#else
#define SANITIZED false
#endif

/* `quick` in CI, and `thorough` under TENSALLOC_LONG=1. */
size_t rounds(size_t quick, size_t thorough);
/* The step between the calls that a test makes fail, each in a child. It is 1, or `when_slow` where
 * a fork is slow: under the sanitizers, and under the emulator, which translates each child anew.
 */
size_t fault_stride(size_t when_slow);

/* cr_assert talks to the runner even when it holds, which is slow and not for other threads or a
 * forked child. This does nothing unless it fails, and then ends the process. */
#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))
_Noreturn void check_failed(const char *condition, const char *file, int line);

#define assert_size(actual, expected)                                                              \
    do {                                                                                           \
        size_t actual_ = (actual);                                                                 \
        size_t expected_ = (expected);                                                             \
        cr_assert(actual_ == expected_, "%s is %zu, not %zu", #actual, actual_, expected_);        \
    } while (0)

#define assert_at_most(actual, limit)                                                              \
    do {                                                                                           \
        size_t actual_ = (actual);                                                                 \
        size_t limit_ = (limit);                                                                   \
        cr_assert(actual_ <= limit_, "%s is %zu, over %zu", #actual, actual_, limit_);             \
    } while (0)

#define assert_error(code, words)                                                                  \
    cr_assert(ta_error_code() == (code) && strstr(ta_error_message(), words), "error %d: %s",      \
              ta_error_code(), ta_error_message())

uint64_t next_random(uint64_t *state);
/* From 1 to `largest`, with each power of two about equally likely. */
size_t random_size(uint64_t *state, size_t largest);

/* Writes a pattern of the buffer's own to each page and both ends; then checks it. */
void stamp(void *buffer, size_t size);
bool is_stamped(const void *buffer, size_t size);
/* Allocates and stamps. */
void *alloc_stamped(ta_allocator *allocator, size_t size);
/* Checks the stamp and frees. */
void free_stamped(ta_allocator *allocator, void *buffer, size_t size);

/* Runs `body` on `count` threads, passing each its index, and waits for them. */
void run_threads(size_t count, void (*body)(size_t index, void *shared), void *shared);
/* Whether `body` returns in a forked child. One that hangs is ended after 20 seconds. */
bool survives_in_child(void (*body)(void *), void *argument);
/* Polls for up to 20 seconds. */
bool eventually(bool (*condition)(void *), void *argument);

/* From now on the call fails in this thread and its children, as under a strict sandbox. */
void refuse_system_call(unsigned number);

/* Lets the process map only this much more. */
void limit_address_space(size_t bytes);

ta_stats stats_of(ta_allocator *allocator);
/* The number after "`field`:" in a file such as /proc/self/status. */
size_t proc_field(const char *path, const char *field);
size_t resident_bytes(void);
size_t page_faults(void);

/* Gives a new pool the table that it would have under a memory checker. */
ta_allocator *marked(ta_allocator *pool);

/* Checks every invariant of a pool's heap, and returns how many holes it has. */
size_t check_pool(ta_allocator *pool);

/* A user's base allocator over malloc, which can pose as a device and be made to fail. */
struct user_base {
    bool knows_sizes;
    ta_memory_kind kind;
    int device;
    size_t limit; /* on live bytes; 0 for none */
    atomic_size_t live_bytes;
    atomic_size_t trims;
    atomic_bool destroyed;
    _Atomic(ta_stream) last_stream;
};
ta_allocator *user_base_new(struct user_base *base);
/* A user's wrapper that passes everything on, and knows nothing of streams. */
ta_allocator *user_wrapper_new(ta_allocator *upstream);

#endif
