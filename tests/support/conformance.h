/* What every allocator must do. To enrol one, write a function that makes it and ENROL that. */
#ifndef TESTS_SUPPORT_CONFORMANCE_H
#define TESTS_SUPPORT_CONFORMANCE_H

#include "tests/support/support.h"

/* The maker of an allocator that needs real streams puts two here. */
extern ta_stream conformance_streams[2];

void sizes_and_alignments(ta_allocator *allocator);
void failures_change_nothing(ta_allocator *allocator);
void calloc_clears_reused_memory(ta_allocator *allocator);
void realloc_keeps_contents(ta_allocator *allocator);
void owns_is_safe_anywhere(ta_allocator *allocator);
void stream_calls_work(ta_allocator *allocator);
void threads_trade_buffers_and_trim(ta_allocator *allocator);

void run_conformance(ta_allocator *(*make)(void), void (*check)(ta_allocator *));

#define CASE(maker, check)                                                                         \
    Test(conformance_##maker, check) { run_conformance(maker, check); }
#define ENROL(maker)                                                                               \
    CASE(maker, sizes_and_alignments)                                                              \
    CASE(maker, failures_change_nothing)                                                           \
    CASE(maker, calloc_clears_reused_memory)                                                       \
    CASE(maker, realloc_keeps_contents)                                                            \
    CASE(maker, owns_is_safe_anywhere)                                                             \
    CASE(maker, stream_calls_work)                                                                 \
    CASE(maker, threads_trade_buffers_and_trim)

/* Each of these hands its caller's reference to the upstream on to the wrapper. */
ta_allocator *wrapped(ta_allocator *wrapper, ta_allocator *upstream);
ta_allocator *tracker_over(ta_allocator *upstream);
ta_allocator *profiled_over(ta_allocator *upstream);
ta_allocator *limit_over(ta_allocator *upstream);

#endif
