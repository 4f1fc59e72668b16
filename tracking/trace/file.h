/* The file of a trace, which is opened again if the program closes its descriptor.
 *
 * A regular file or a pipe is locked with flock(LOCK_EX). That is how every other output of
 * tensalloc, in any process, knows to leave it alone. They hold LOCK_SH while they write. It
 * also has an F_OFD_SETLK lock, for readers to ask about. */
#ifndef TRACKING_TRACE_FILE_H
#define TRACKING_TRACE_FILE_H

#include "tracking/descriptor.h"

#include <limits.h>

struct trace_file {
    struct descriptor descriptor; /* use it only straight after trace_file_check */
    bool is_regular;
    bool takes_lock;

    void *pin;           /* a mapping of a regular file, or NULL */
    char path[PATH_MAX]; /* absolute; empty if the file cannot be opened again */
};

/* Why trace_file_open was refused, besides an errno. */
enum { FILE_HAS_TRACE = -1, FILE_HAS_OTHER_OUTPUT = -2 };

/* Opens and locks the file, and empties a regular one. Returns 0, or the reason for failure. */
int trace_file_open(struct trace_file *file, const char *path);

/* The rest are no cancellation points, and allocate nothing. */

/* Makes sure that `descriptor` is ours, by opening the file again if the program has closed it.
 * False, with errno set to EBADF, if the path no longer leads to the same file. */
bool trace_file_check(struct trace_file *file);

/* Unlocks and closes it. A descriptor that is no longer ours is left alone. */
void trace_file_close(struct trace_file *file);
/* The same for a forked child, which shares its parent's lock and so must not release it. */
void trace_file_abandon(struct trace_file *file);

#endif
