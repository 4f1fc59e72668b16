/* A log of every allocation and free, like TensorFlow's LogMemory. */
#ifndef TENSALLOC_LOG_H
#define TENSALLOC_LOG_H

#include <stdio.h>
#include <tensalloc/allocator.h>

/* A wrapper, over an upstream of any kind, that writes a line to `out` for each request. Its fields
 * are separated by tabs, and later releases may add more at the end:
 *
 *     process id, "allocate" or "free" or "fail", step, bytes requested, address, allocator, op
 *
 * The allocator is the upstream's name. The op is the one given to ta_buffer_new, or else the one
 * running on the calling thread. That and the step, which counts from 1, are known only during a
 * profile: otherwise they are empty and 0. Names are cut at 1,024 bytes, and a backslash or control
 * character in them is written as \xNN.
 *
 * A buffer that is resized in place gets a "free" line and then an "allocate" line.
 *
 * A free is logged before its address can be handed out again. `out` must outlive the wrapper, and
 * should be line-buffered if the process may fork or be killed. A write that fails does not fail
 * the request; ferror(out) tells. */
TA_API ta_allocator *ta_logged_new(ta_allocator *upstream, FILE *out);

#endif
