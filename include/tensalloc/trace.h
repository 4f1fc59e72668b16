/* Reading the traces that profiles write. docs/trace-format.md has the format.
 *
 * A file that cannot be read fails with TA_ERROR_IO; one that is no trace, or is of a newer
 * version, with TA_ERROR_BAD_FILE. A trace is streamed: memory does not grow with its length. */
#ifndef TENSALLOC_TRACE_H
#define TENSALLOC_TRACE_H

#include <stdint.h>
#include <stdio.h>
#include <tensalloc/profiler.h>

/* An ended profile, for ta_profile_free, with the figures that the live one had. Of a trace that
 * is cut short or damaged, or needs a later release from some record on, it has the events up to
 * there; ta_profile_trace_status tells.
 *
 * A trace with a `trace_limit` gives the figures of the whole run too, with a coarser past. It is
 * not read in order, so it fails with TA_ERROR_IO if it comes through a pipe. */
TA_API ta_profile *ta_trace_read(const char *path);

/* These three convert the events that ta_trace_read would take, and leave `out` open and flushed.
 * Where a trace has dropped events, they begin with the buffers that were alive after those. They
 * fail with TA_ERROR_IO if its writer overwrites events that they have yet to convert. */

/* JSON for Perfetto: a slice for each scope, and counters of each device's live and reserved bytes.
 */
TA_API ta_error ta_trace_write_perfetto(const char *path, FILE *out);

/* One device's buffers as the CSV that tensalloc-bench replays. `device` is named as in the report;
 * NULL is "cpu". */
TA_API ta_error ta_trace_write_buffer_list(const char *path, const char *device, FILE *out);

/* A pickle in the form of PyTorch's memory snapshots, with every device that was used, the host
 * included. docs/snapshots.md says what it keeps. The trace is read several times, so it may not be
 * a pipe. Fails with TA_ERROR_OVERFLOW if a device's buffers add up to more than 2^63 bytes. */
TA_API ta_error ta_trace_write_snapshot(const char *path, FILE *out);

/* ---- Following a trace while it is written, by this process or another ---- */

/* One thread at a time may use a follower and its profile. It holds no descriptor between calls, so
 * the file must keep its name. */
typedef struct ta_trace_follower ta_trace_follower;

/* Checks the header, and takes no event yet. It fails as ta_trace_read does, and with TA_ERROR_IO
 * for a pipe or a device. A file that its writer has only just made has no header, and fails with
 * TA_ERROR_BAD_FILE: try it again later. */
TA_API ta_trace_follower *ta_trace_follow(const char *path);

/* Takes every event that the file had when the call began, and perhaps some later ones. However
 * fast the writer is, it reads no more than the file's size at that time.
 *
 * A trace that has no end yet lacks nothing. Damage, a writer that had to stop, a record of a later
 * release and a file that was overwritten do not fail the call: the events before them are kept,
 * and ta_profile_trace_status tells. After TA_ERROR_IO or TA_ERROR_OUT_OF_MEMORY the next call goes
 * on from the first event that was not taken.
 *
 * A trace with a `trace_limit` overwrites its oldest events. A follower that has taken them by then
 * loses nothing. One that has not starts again from the state that the trace keeps, and is then as
 * ta_trace_read would have it. Its profile stays at the same address, and no count goes back.
 *
 * Unless `done_bytes` is NULL it gets, even on those failures, the length of the file's start that
 * neither this follower nor the writer will use again. It is a multiple of 4,096. The caller may
 * punch a hole there, after which nothing else can read the trace. For a trace with a limit it is
 * always 0. */
TA_API ta_error ta_trace_catch_up(ta_trace_follower *follower, uint64_t *done_bytes);

/* The profile of the events taken so far, with the figures that the live one had at the last of
 * them. It belongs to the follower. */
TA_API const ta_profile *ta_trace_follower_profile(const ta_trace_follower *follower);

/* What is so at the last event taken, as JSON for free(): the live bytes, who holds them, what
 * keeps growing, and whether the trace is over. docs/json.md has the fields. Unlike a report it
 * costs no more as the run gets longer, so a live view can ask for it often. NULL on failure. */
TA_API char *ta_trace_follower_json(ta_trace_follower *follower);

/* Frees its profile too. NULL is ignored. */
TA_API void ta_trace_follower_free(ta_trace_follower *follower);

#endif
