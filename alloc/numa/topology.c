#include "alloc/numa/topology.h"

#ifdef TA_HWLOC

#include "alloc/error.h"
#include "alloc/os/listed_lock.h"

#include <errno.h>
#include <hwloc.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <tensalloc/size.h>
#include <unistd.h>

static hwloc_obj_t next_node(hwloc_topology_t hwloc, hwloc_obj_t node) {
    do {
        node = hwloc_get_next_obj_by_type(hwloc, HWLOC_OBJ_NUMANODE, node);
    } while (node && node->os_index >= MAX_NODES);
    return node;
}

/* ---- Nearness ---- */

static int local_cpu_count(hwloc_obj_t node) { return hwloc_bitmap_weight(node->cpuset); }

/* Returns a CPU's own node. Several nodes can be local to it, such as its socket's and one that the
 * whole machine shares. The one with the fewest local CPUs is the nearest. */
static hwloc_obj_t home_of(hwloc_topology_t hwloc, hwloc_obj_t cpu) {
    hwloc_obj_t home = NULL;
    for (hwloc_obj_t node = NULL; (node = next_node(hwloc, node));) {
        if (hwloc_bitmap_isset(node->cpuset, cpu->os_index) &&
            (!home || local_cpu_count(node) < local_cpu_count(home))) {
            home = node;
        }
    }
    return home;
}

/* Ranks `node` as seen from `cpu`; lower is nearer. The firmware's latencies decide, if it gives
 * any. Ties go by how far up hwloc's tree one must climb from the CPU to reach the node. */
static uint64_t distance(struct hwloc_distances_s *latencies, hwloc_obj_t cpu, hwloc_obj_t home,
                         hwloc_obj_t node) {
    if (node == home) {
        return 0;
    }
    hwloc_uint64_t there = UINT32_MAX;
    hwloc_uint64_t back = 0;
    if (latencies && home) {
        (void)hwloc_distances_obj_pair_values(latencies, home, node, &there, &back);
    }
    uint64_t steps = 1;
    for (hwloc_obj_t above = cpu; above && !hwloc_bitmap_isset(above->nodeset, node->os_index);
         above = above->parent) {
        steps++;
    }
    return there << 8 | steps;
}

static void find_nearest_nodes(struct topology *topology) {
    hwloc_topology_t hwloc = topology->hwloc;
    struct hwloc_distances_s *latencies = NULL;
    unsigned count = 1;
    if (hwloc_distances_get_by_type(hwloc, HWLOC_OBJ_NUMANODE, &count, &latencies,
                                    HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0) != 0) {
        latencies = NULL;
    }
    for (unsigned number = 0; number < topology->cpu_count; number++) {
        hwloc_obj_t cpu = hwloc_get_pu_obj_by_os_index(hwloc, number); /* NULL if it is offline */
        hwloc_obj_t home = cpu ? home_of(hwloc, cpu) : NULL;
        uint64_t least = UINT64_MAX;
        for (hwloc_obj_t node = NULL; (node = next_node(hwloc, node));) {
            uint64_t how_far = distance(latencies, cpu, home, node);
            if (node_set_has(&topology->allowed, node->os_index) && how_far < least) {
                least = how_far;
                topology->nearest_node[number] = (uint16_t)node->os_index;
            }
        }
    }
    if (latencies) {
        hwloc_distances_release(hwloc, latencies);
    }
}

ta_error topology_near_pci(const struct topology *topology, const char *address,
                           struct node_set *nodes) {
    hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(topology->hwloc, address);
    if (!device) {
        return ta_set_error(TA_ERROR_UNSUPPORTED,
                            "cannot tell which NUMA node is near the GPU: the system does not list "
                            "its PCI address, %s",
                            address);
    }
    hwloc_obj_t above = hwloc_get_non_io_ancestor_obj(topology->hwloc, device);
    while (above->parent && hwloc_bitmap_iszero(above->cpuset)) {
        above = above->parent;
    }
    for (unsigned cpu = 0; cpu < topology->cpu_count; cpu++) {
        if (hwloc_bitmap_isset(above->cpuset, cpu)) {
            node_set_add(nodes, topology->nearest_node[cpu]);
        }
    }
    return TA_OK;
}

/* ---- Loading ---- */

/* hwloc makes and destroys topologies under a mutex of its own, which a fork could leave held. */
static struct listed_lock hwloc_calls;

__attribute__((constructor)) static void list_lock(void) {
    listed_lock_init(&hwloc_calls, NULL, NULL);
}

static bool create(hwloc_topology_t *hwloc) {
    lock_acquire(&hwloc_calls.lock);
    bool created = hwloc_topology_init(hwloc) == 0;
    lock_release(&hwloc_calls.lock);
    return created;
}

static void destroy(hwloc_topology_t hwloc) {
    lock_acquire(&hwloc_calls.lock);
    hwloc_topology_destroy(hwloc);
    lock_release(&hwloc_calls.lock);
}

static bool load(hwloc_topology_t hwloc, bool with_pci) {
    /* CPUs outside the cpuset are listed too, because it can gain them later. And hwloc must not
     * move this thread from CPU to CPU to identify them. */
    unsigned long flags =
        HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING;
    /* OS devices stay filtered out, or hwloc would load its CUDA, OpenCL and X11 plug-ins. */
    enum hwloc_type_filter_e pci =
        with_pci ? HWLOC_TYPE_FILTER_KEEP_ALL : HWLOC_TYPE_FILTER_KEEP_NONE;
    return hwloc_topology_set_flags(hwloc, flags) == 0 &&
           hwloc_topology_set_cache_types_filter(hwloc, HWLOC_TYPE_FILTER_KEEP_NONE) == 0 &&
           hwloc_topology_set_type_filter(hwloc, HWLOC_OBJ_BRIDGE, pci) == 0 &&
           hwloc_topology_set_type_filter(hwloc, HWLOC_OBJ_PCI_DEVICE, pci) == 0 &&
           hwloc_topology_load(hwloc) == 0;
}

/* Fills in the sets and sizes of the nodes. Returns whether the process may use any. */
static bool list_nodes(struct topology *topology) {
    hwloc_const_nodeset_t cpuset_nodes = hwloc_topology_get_allowed_nodeset(topology->hwloc);
    bool any = false;
    for (hwloc_obj_t node = NULL; (node = next_node(topology->hwloc, node));) {
        node_set_add(&topology->present, node->os_index);
        topology->node_bytes[node->os_index] = node->attr->numanode.local_memory;
        if (hwloc_bitmap_isset(cpuset_nodes, node->os_index) &&
            topology->node_bytes[node->os_index] > 0) {
            node_set_add(&topology->allowed, node->os_index);
            any = true;
        }
    }
    return any;
}

static ta_error code_of(int cause) {
    return cause == ENOMEM ? TA_ERROR_OUT_OF_MEMORY : TA_ERROR_UNSUPPORTED;
}

static struct topology *refuse_to_load(hwloc_topology_t hwloc, int cause) {
    ta_set_error(code_of(cause), "cannot read the machine's NUMA topology: %s", strerror(cause));
    if (hwloc) {
        destroy(hwloc);
    }
    return NULL;
}

struct topology *topology_load(bool with_pci) {
    hwloc_topology_t hwloc = NULL;
    if (!create(&hwloc) || !load(hwloc, with_pci)) {
        return refuse_to_load(hwloc, errno);
    }
    size_t cpu_count = (size_t)hwloc_bitmap_last(hwloc_topology_get_complete_cpuset(hwloc)) + 1;
    struct topology *topology = calloc(1, sizeof *topology + cpu_count * sizeof(uint16_t));
    if (!topology) {
        return refuse_to_load(hwloc, ENOMEM);
    }
    topology->hwloc = hwloc;
    topology->references = 1;
    topology->cpu_count = cpu_count;
    if (!list_nodes(topology)) {
        free(topology);
        destroy(hwloc);
        ta_set_error(TA_ERROR_UNSUPPORTED, "the system lists no NUMA node with memory to use");
        return NULL;
    }
    find_nearest_nodes(topology);
    return topology;
}

void topology_release(struct topology *topology) {
    if (--topology->references == 0) {
        destroy(topology->hwloc);
        free(topology);
    }
}

/* ---- Binding ---- */

/* Returns 0 or an errno. `wanted` and `found` are empty sets to work in. */
static int bind_with(hwloc_topology_t hwloc, const struct placement *placement, void *start,
                     size_t size, hwloc_nodeset_t wanted, hwloc_nodeset_t found) {
    for (unsigned node = 0; node < MAX_NODES; node++) {
        if (node_set_has(&placement->nodes, node) && hwloc_bitmap_set(wanted, node) != 0) {
            return ENOMEM;
        }
    }
    hwloc_membind_policy_t policy =
        placement->interleaved ? HWLOC_MEMBIND_INTERLEAVE : HWLOC_MEMBIND_BIND;
    hwloc_membind_policy_t in_force = HWLOC_MEMBIND_DEFAULT;
    /* Without STRICT, hwloc asks only for a preference. */
    if (hwloc_set_area_membind(hwloc, start, size, wanted, policy,
                               HWLOC_MEMBIND_BYNODESET | HWLOC_MEMBIND_STRICT) != 0 ||
        hwloc_get_area_membind(hwloc, start, 1, found, &in_force, HWLOC_MEMBIND_BYNODESET) != 0) {
        return errno;
    }
    return in_force == policy && hwloc_bitmap_isequal(found, wanted) ? 0 : EINVAL;
}

static const char *explanation_of(int cause) {
    switch (cause) {
    case EPERM:
        return "; a container needs CAP_SYS_NICE for this, or a seccomp profile that allows mbind "
               "and get_mempolicy";
    case EINVAL:
        return "; it does not allow this process all of them";
    default:
        return "";
    }
}

static ta_error result_of_binding(const struct placement *placement, int cause) {
    return cause == 0 ? TA_OK
                      : ta_set_error(code_of(cause),
                                     "the kernel refused to bind memory to NUMA nodes %s (%s)%s",
                                     node_set_format(&placement->nodes).text, strerror(cause),
                                     explanation_of(cause));
}

ta_error placement_bind_again(const struct placement *placement, void *start, size_t size) {
    int mode = placement->interleaved ? MPOL_INTERLEAVE : MPOL_BIND;
    /* The kernel reads one bit fewer than it is told. */
    long result = syscall(SYS_mbind, start, size, mode, placement->nodes.words, MAX_NODES + 1L, 0);
    return result_of_binding(placement, result == 0 ? 0 : errno);
}

ta_error topology_bind(const struct topology *topology, const struct placement *placement,
                       void *start, size_t size) {
    if (!hwloc_topology_is_thissystem(topology->hwloc)) {
        return ta_set_error(
            TA_ERROR_UNSUPPORTED,
            "cannot bind memory: an HWLOC_* variable describes another machine, "
            "and hwloc would only pretend to; HWLOC_THISSYSTEM=1 says that it is this one");
    }
    hwloc_nodeset_t wanted = hwloc_bitmap_alloc();
    hwloc_nodeset_t found = hwloc_bitmap_alloc();
    int cause = wanted && found ? bind_with(topology->hwloc, placement, start, size, wanted, found)
                                : ENOMEM;
    hwloc_bitmap_free(wanted);
    hwloc_bitmap_free(found);
    return result_of_binding(placement, cause);
}

/* ---- Describing ---- */

static void describe_node(const struct topology *topology, hwloc_obj_t node, FILE *out) {
    char cpus[256] = "";
    (void)hwloc_bitmap_list_snprintf(cpus, sizeof cpus, node->cpuset);
    size_t bytes = topology->node_bytes[node->os_index];
    bool is_outside = bytes > 0 && !node_set_has(&topology->allowed, node->os_index);
    (void)fprintf(out, "node %u: %s, %s%s%s\n", node->os_index,
                  bytes > 0 ? ta_format_size(bytes).text : "no memory",
                  cpus[0] ? "CPUs " : "no CPUs", cpus,
                  is_outside ? "; outside this process's cpuset" : "");
}

char *topology_describe(const struct topology *topology) {
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (out) {
        for (hwloc_obj_t node = NULL; (node = next_node(topology->hwloc, node));) {
            describe_node(topology, node, out);
        }
        bool is_whole = !ferror(out);
        if (fclose(out) == 0 && is_whole && text) {
            return text;
        }
    }
    free(text);
    return error_out_of_memory(size + 1, "no room for the topology's description");
}

#else /* Without hwloc, loading always fails. The other functions exist only to be linked. */

#pragma GCC diagnostic ignored "-Wunused-parameter"

static ta_error refuse(void) {
    return ta_set_error(TA_ERROR_UNSUPPORTED,
                        "no NUMA placement: this tensalloc was built with HWLOC=no");
}

struct topology *topology_load(bool with_pci) {
    refuse();
    return NULL;
}

void topology_release(struct topology *topology) {}

ta_error topology_near_pci(const struct topology *topology, const char *address,
                           struct node_set *nodes) {
    return refuse();
}

ta_error topology_bind(const struct topology *topology, const struct placement *placement,
                       void *start, size_t size) {
    return refuse();
}

ta_error placement_bind_again(const struct placement *placement, void *start, size_t size) {
    return refuse();
}

char *topology_describe(const struct topology *topology) {
    refuse();
    return NULL;
}

#endif
