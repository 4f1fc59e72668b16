/* How near the process's memory cgroup, v1 or v2, or an ancestor of it is to its limit. Past the
 * limit the kernel drops the page cache and then kills; it cannot know that our pages are idle.
 *
 * A cgroup's usage is counted without the caches that the kernel can drop. It is too full once that
 * usage comes within a margin of the limit: an eighth of the limit, and at most 2 GiB. Files that
 * are missing or make no sense mean no limit. */
#ifndef ALLOC_OS_CGROUP_H
#define ALLOC_OS_CGROUP_H

#include <stdbool.h>
#include <stddef.h>

/* Returns by how many bytes the fullest of these cgroups will be too full once `growth` more bytes
 * are in use, or 0. It reads the cgroups' files again unless the last reading is recent and leaves
 * room for the growth, so call it with no lock held. */
size_t cgroup_excess(size_t growth);

/* These two use the last reading, and read no file. */
bool cgroup_is_limited(void);
/* How long that reading stays valid. The nearer the limit is, the sooner it expires. */
double cgroup_seconds_to_next_reading(void);

/* A prefix for every path that is read, so that tests can supply files of their own. */
extern const char *cgroup_filesystem;

#endif
