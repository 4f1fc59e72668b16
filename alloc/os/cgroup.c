/* Each reading finds the cgroup and opens its files afresh, and only the result is kept. So there
 * is no special case for a move to another cgroup, for a changed limit, or for fork. */
#include "alloc/os/cgroup.h"

#include "alloc/compiler.h"
#include "alloc/os/os.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PATH_SIZE = 1024 };
#define LARGEST_MARGIN (2 * GIB)
#define UNLIMITED INT64_MAX
/* We assume that other code allocates at most this many bytes a second. A reading is valid for as
 * long as it would take at that rate to use up the room that is left. */
static const double FILLING_RATE = 4e9;
static const double SHORTEST_INTERVAL = 0.01;
static const double LONGEST_INTERVAL = 1.0;

const char *cgroup_filesystem = "";

static const struct version {
    const char *filesystem_type;
    const char *limits[2];
    const char *usage;
    const char *inherited_limit; /* this and the next are keys of memory.stat */
    const char *droppable[3];
} v1 = {"cgroup",
        {"memory.limit_in_bytes"},
        "memory.usage_in_bytes",
        "hierarchical_memory_limit",
        {"total_active_file", "total_inactive_file"}},
  v2 = {"cgroup2",
        {"memory.max", "memory.high"},
        "memory.current",
        NULL,
        {"active_file", "inactive_file", "slab_reclaimable"}};

struct cgroup {
    const struct version *version;
    char path[PATH_SIZE];   /* in its hierarchy */
    char folder[PATH_SIZE]; /* "" until a mount is found that shows it */
    size_t mount_length;    /* the length of the mount point, with which `folder` starts */
};

static void read_lines(const char *folder, const char *name, line_reader read, void *context) {
    char path[PATH_SIZE];
    if (snprintf(path, sizeof path, "%s%s/%s", cgroup_filesystem, folder, name) < PATH_SIZE) {
        os_read_lines(path, read, context);
    }
}

/* ---- Finding it ---- */

static bool lists_memory(char *list) {
    while (list) {
        if (strcmp(strsep(&list, ","), "memory") == 0) {
            return true;
        }
    }
    return false;
}

/* Reads a line of /proc/self/cgroup: "4:memory:/path" for v1, or "0::/path" for v2. On a system
 * with both, the memory controller is in v1. */
static bool read_membership(char *line, void *context) {
    struct cgroup *cgroup = context;
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (line && (controllers[0] == '\0' || lists_memory(controllers)) && strlen(line) < PATH_SIZE) {
        cgroup->version = controllers[0] ? &v1 : &v2;
        memcpy(cgroup->path, line, strlen(line) + 1);
    }
    return cgroup->version != &v1;
}

/* In a mount's paths, a blank or a backslash is written as in "\040". */
static char *unescape(char *text) {
    char *to = text;
    for (const char *from = text; *from; to++) {
        bool is_octal = from[0] == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = (char)(is_octal ? (from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0')
                              : from[0]);
        from += is_octal ? 4 : 1;
    }
    *to = '\0';
    return text;
}

/* Reads a line of /proc/self/mountinfo: "ID PARENT DEVICE ROOT MOUNT OPTIONS... - TYPE SOURCE
 * OPTIONS". ROOT is the cgroup that appears at MOUNT. In a container it is often the container's
 * own, so it is cut from the front of the process's path. */
static bool read_mount(char *line, void *context) {
    struct cgroup *cgroup = context;
    char *fields[5];
    for (size_t i = 0; i < 5; i++) {
        fields[i] = strsep(&line, " ");
    }
    char *rest = line ? strstr(line, " - ") : NULL;
    if (!rest) {
        return true;
    }
    rest += strlen(" - ");
    const char *type = strsep(&rest, " ");
    strsep(&rest, " ");
    if (strcmp(type, cgroup->version->filesystem_type) != 0 ||
        (cgroup->version == &v1 && !lists_memory(rest))) {
        return true;
    }
    const char *root = unescape(fields[3]);
    const char *mount = unescape(fields[4]);
    size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(cgroup->path, root, length) != 0) {
        return true;
    }
    const char *below = strcmp(cgroup->path + length, "/") == 0 ? "" : cgroup->path + length;
    if ((below[0] != '\0' && below[0] != '/') || strlen(mount) + strlen(below) >= PATH_SIZE) {
        return true;
    }
    cgroup->mount_length = strlen(mount);
    memcpy(mempcpy(cgroup->folder, mount, cgroup->mount_length), below, strlen(below) + 1);
    return false;
}

/* ---- Reading it ---- */

static bool read_number(char *line, void *number) {
    if (line[0] >= '0' && line[0] <= '9') { /* and not "max" */
        *(size_t *)number = strtoull(line, NULL, 10);
    }
    return false;
}

static size_t number_in(const struct cgroup *cgroup, const char *name, size_t otherwise) {
    if (name) {
        read_lines(cgroup->folder, name, read_number, &otherwise);
    }
    return otherwise;
}

struct statistics {
    const struct version *version;
    size_t inherited_limit;
    size_t droppable;
};

static bool read_statistic(char *line, void *context) {
    struct statistics *statistics = context;
    const struct version *version = statistics->version;
    const char *key = strsep(&line, " ");
    if (line && version->inherited_limit && strcmp(key, version->inherited_limit) == 0) {
        read_number(line, &statistics->inherited_limit);
    }
    for (size_t i = 0; line && i < 3 && version->droppable[i]; i++) {
        statistics->droppable += strcmp(key, version->droppable[i]) ? 0 : strtoull(line, NULL, 10);
    }
    return true;
}

static struct statistics statistics_of(const struct cgroup *cgroup) {
    struct statistics statistics = {cgroup->version, SIZE_MAX, 0};
    read_lines(cgroup->folder, "memory.stat", read_statistic, &statistics);
    return statistics;
}

/* Returns the bytes left before the cgroup at `folder` is too full, or a negative number if it is
 * already. The lower of `limit` and its own limits applies. */
static int64_t room_in(const struct cgroup *cgroup, size_t limit) {
    for (size_t i = 0; i < 2; i++) {
        limit = min_size(limit, number_in(cgroup, cgroup->version->limits[i], SIZE_MAX));
    }
    size_t memory = os_physical_memory();
    if (limit >= memory) {
        return UNLIMITED;
    }
    size_t level = limit - min_size(limit / 8, LARGEST_MARGIN);
    size_t usage = number_in(cgroup, cgroup->version->usage, 0);
    usage = excess_over(usage, statistics_of(cgroup).droppable);
    return (int64_t)level - (int64_t)min_size(usage, memory);
}

static int64_t least_room(void) {
    struct cgroup cgroup = {0};
    read_lines("/proc/self", "cgroup", read_membership, &cgroup);
    if (cgroup.version) {
        read_lines("/proc/self", "mountinfo", read_mount, &cgroup);
    }
    if (!cgroup.version || cgroup.folder[0] == '\0') {
        return UNLIMITED;
    }
    /* In v1, memory.stat also gives the limit of the ancestors that the mount does not show. */
    int64_t least =
        room_in(&cgroup, cgroup.version == &v1 ? statistics_of(&cgroup).inherited_limit : SIZE_MAX);
    for (char *slash; (slash = strrchr(cgroup.folder + cgroup.mount_length, '/'));) {
        *slash = '\0';
        int64_t room = room_in(&cgroup, SIZE_MAX);
        least = room < least ? room : least;
    }
    return least;
}

/* ---- The last reading ---- */

/* No lock guards these. At worst, threads that race here read the files once more than needed. */
static _Atomic int64_t room_left; /* less the `growth` of every call since */
static _Atomic double expiry;
static atomic_bool is_limited;

size_t cgroup_excess(size_t growth) {
    int64_t room = atomic_fetch_sub(&room_left, (int64_t)growth) - (int64_t)growth;
    double now = os_now();
    if (room < 0 || now >= expiry) {
        room = least_room();
        is_limited = room != UNLIMITED;
        room -= (int64_t)growth;
        room_left = room;
        double interval = (double)room / FILLING_RATE;
        interval = interval > SHORTEST_INTERVAL ? interval : SHORTEST_INTERVAL;
        expiry = now + (interval < LONGEST_INTERVAL ? interval : LONGEST_INTERVAL);
    }
    return room < 0 ? (size_t)-room : 0;
}

bool cgroup_is_limited(void) { return is_limited; }

double cgroup_seconds_to_next_reading(void) {
    double seconds = expiry - os_now();
    return seconds > SHORTEST_INTERVAL ? seconds : SHORTEST_INTERVAL;
}
