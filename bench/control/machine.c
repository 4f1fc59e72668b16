#include "control/machine.h"

#include "procfs.h"
#include "support.h"

#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#ifdef TA_HWLOC
#include <hwloc.h>
#endif

const char *const tensalloc_variables[TENSALLOC_VARIABLES] = {
    "TENSALLOC_DECAY_SECONDS", "TENSALLOC_MAX_IDLE", "TENSALLOC_HUGE_PAGES",
    "TENSALLOC_PAGE_MOVES"};

#ifdef TA_HWLOC
static void describe_topology(machine *host) {
    static const hwloc_obj_type_t caches[CACHE_LEVELS] = {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE,
                                                          HWLOC_OBJ_L3CACHE};
    hwloc_topology_t topology = NULL;
    if (hwloc_topology_init(&topology) != 0) {
        return;
    }
    if (hwloc_topology_load(topology) == 0) {
        hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
        const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
        if (model) {
            snprintf(host->cpu, sizeof host->cpu, "%s", model);
        }
        host->cores = (size_t)hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE);
        host->numa_nodes = (size_t)hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE);
        for (size_t level = 0; level < CACHE_LEVELS; level++) {
            hwloc_obj_t cache = hwloc_get_obj_by_type(topology, caches[level], 0);
            host->cache_bytes[level] = cache ? cache->attr->cache.size : 0;
        }
    }
    hwloc_topology_destroy(topology);
}
#else
static void describe_topology(machine *host) {
    static const int caches[CACHE_LEVELS] = {_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE,
                                             _SC_LEVEL3_CACHE_SIZE};
    for (size_t level = 0; level < CACHE_LEVELS; level++) {
        long bytes = sysconf(caches[level]);
        host->cache_bytes[level] = bytes > 0 ? (size_t)bytes : 0;
    }
}
#endif

machine machine_describe(void) {
    machine host = {.page_bytes = (size_t)sysconf(_SC_PAGESIZE)};
    procfs_value("/proc/cpuinfo", "model name", host.cpu, sizeof host.cpu);
    procfs_bytes("/proc/meminfo", "MemTotal", &host.memory_bytes);
    describe_topology(&host);
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        host.cpus = (size_t)CPU_COUNT(&allowed);
    }
    char modes[64];
    if (procfs_read("/sys/kernel/mm/transparent_hugepage/enabled", modes, sizeof modes)) {
        sscanf(modes + strcspn(modes, "["), "[%15[^]]", host.huge_pages);
    }
    struct utsname system;
    if (uname(&system) == 0) {
        snprintf(host.kernel, sizeof host.kernel, "%s %s %s", system.sysname, system.release,
                 system.machine);
    }
    return host;
}

static size_t within_file(size_t bytes, const char *path) {
    char text[32];
    size_t limit = procfs_read(path, text, sizeof text) ? strtoull(text, NULL, 10) : 0;
    return limit > 0 && limit < bytes ? limit : bytes; /* "max" reads as 0 */
}

/* A limit may be set on any ancestor of the group. */
static size_t within_control_group(size_t bytes) {
    char groups[4096];
    char *group =
        procfs_read("/proc/self/cgroup", groups, sizeof groups) ? strstr(groups, "0::/") : NULL;
    if (group) {
        group += strlen("0::");
        for (char *end = strchrnul(group, '\n'); end; end = strrchr(group, '/')) {
            *end = '\0';
            char *path = formatted("/sys/fs/cgroup%s/memory.max", group);
            bytes = within_file(bytes, path);
            free(path);
        }
    }
    return within_file(bytes, "/sys/fs/cgroup/memory/memory.limit_in_bytes");
}

size_t available_memory(void) {
    size_t bytes = SIZE_MAX;
    procfs_bytes("/proc/meminfo", "MemAvailable", &bytes);
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < bytes) {
        bytes = limit.rlim_cur;
    }
    return within_control_group(bytes);
}
