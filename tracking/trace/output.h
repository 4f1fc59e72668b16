/* A trace's file, filled block by block so that whatever has been appended outlives a SIGKILL.
 *
 * The cheap way is a shared mapping, whose pages are the kernel's the moment they are written. But
 * a store to it that finds the disk full raises SIGBUS, so the space is taken with write() first,
 * and a file is mapped only on file systems that then overwrite in place. Elsewhere each record is
 * a system call. A pipe gets whole blocks, since a seal cannot be put in afterwards.
 *
 * A bounded trace stays in one file, which its parts overwrite in turn. So its name, its links, its
 * lock and its disk space are as they were, and a kill at any moment leaves the other part whole.
 */
#ifndef TRACKING_TRACE_OUTPUT_H
#define TRACKING_TRACE_OUTPUT_H

#include "tracking/trace/file.h"
#include "tracking/trace/format.h"

#include <tensalloc/error.h>

enum output_mode { OUTPUT_MAPPED, OUTPUT_RECORDS, OUTPUT_BLOCKS };

struct output {
    struct trace_file file;
    bool is_open;
    int failure; /* the errno that closed it, or 0; EBADF if trace_file_check failed */
    enum output_mode mode;

    uint64_t part_bytes; /* 0 if it has no bound */
    bool needs_state;    /* a part has begun; the caller clears this when that has its state */

    unsigned char *window; /* the mapped part of the file */
    uint64_t window_offset;
    size_t window_size;

    unsigned char *block; /* in the window, or `buffer` */
    uint64_t block_offset;
    size_t start; /* of its records */
    size_t used;

    struct checksum checksum;
    _Alignas(SEAL_BYTES) unsigned char buffer[BLOCK_BYTES];
};

/* A full disk is no error here, only a `failure`. `limit` is 0, or TA_MIN_TRACE_LIMIT or more. */
ta_error output_open(struct output *output, const char *path, uint64_t limit);

/* These do nothing once it is closed. */
void output_append(struct output *output, const struct record *record);
/* Closes it with a record that says why. */
void output_stop(struct output *output, int failure);
void output_close(struct output *output);
/* Closes it without touching the file: for a forked child. */
void output_abandon(struct output *output);

#endif
