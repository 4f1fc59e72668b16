/* How near the process's memory cgroup, v1 or v2, or an ancestor of it is to its limit. Past the
 * limit the kernel drops the page cache and then kills; it cannot know that our pages are idle.
 *
 * A cgroup is too full once what the kernel cannot drop leaves less than an eighth of the limit, or
 * 2 GiB if that is less. Files that are missing or make no sense mean no limit. */
#ifndef ALLOC_CGROUP_H
#define ALLOC_CGROUP_H

#include <stdbool.h>
#include <stddef.h>

/* The bytes by which the fullest will be too full after `growth` more are touched. It reads the
 * files unless the last reading still leaves no doubt, so call it with no lock held. */
size_t cgroup_excess(size_t growth);

/* These two go by the last reading. */
bool cgroup_is_limited(void);
/* How long it holds: less as the limit nears. */
double cgroup_seconds_to_next_reading(void);

/* Put before every path. Tests set it. */
extern const char *cgroup_filesystem;

#endif
