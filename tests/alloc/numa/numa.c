/* Policies on made-up machines, and bindings on this one. tests/numa_guest has real placement. */
#include "alloc/numa/local.h"
#include "alloc/pool/pool.h"
#include "tests/support/machines.h"
#include "tests/support/support.h"

#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

Test(numa_text, a_bad_policy_is_refused_with_the_choices) {
    static const char *const bad[] = {"",     "near",        "0,",      ",0",    "3-1",
                                      "-1",   "0-",          "1024",    "0 1",   "99999999999",
                                      "gpu:", "interleave:", "local:0", "bind:", "gpu:0,1"};
    for (size_t i = 0; i < COUNT(bad); i++) {
        cr_assert_null(ta_numa_new(bad[i], NULL));
        assert_error(TA_ERROR_INVALID_ARGUMENT, "it must be NODES");
    }
    cr_assert_null(ta_numa_new(NULL, NULL));
}

Test(numa_text, lists_are_written_in_runs_and_cut_when_long) {
    struct node_set set = {0};
    cr_assert(node_set_parse(&set, " 7, 0-2 ,3,63-64,1023"));
    struct node_text text = node_set_format(&set);
    cr_assert_str_eq(text.text, "0-3,7,63-64,1023");
    for (unsigned node = 900; node < 1020; node += 2) {
        node_set_add(&set, node);
    }
    text = node_set_format(&set);
    cr_assert_str_eq(strrchr(text.text, ','), ",...");
}

#ifndef TA_HWLOC

Test(numa, says_that_it_was_left_out) {
    cr_assert(!ta_numa_new("0", NULL) && !ta_numa_describe());
    assert_error(TA_ERROR_UNSUPPORTED, "HWLOC=no");
}

#else

/* `nearest` has a digit for each CPU. */
static void assert_resolves(const char *text, const char *nodes, const char *nearest) {
    struct policy policy;
    cr_assert_eq(policy_resolve(text, &policy), TA_OK, "%s", ta_error_message());
    struct node_text found = node_set_format(&policy.placement.nodes);
    cr_assert_str_eq(found.text, nodes);
    cr_assert_eq(policy.placement.interleaved, strcasestr(text, "interleave") != NULL);
    assert_size(policy.topology->cpu_count, strlen(nearest));
    for (size_t cpu = 0; nearest[cpu]; cpu++) {
        assert_size(policy.topology->nearest_node[cpu], (size_t)(nearest[cpu] - '0'));
    }
    topology_release(policy.topology);
}

Test(numa, policies_name_the_right_nodes) {
    setenv("HWLOC_SYNTHETIC", "package:2 numa:2 pu:2", 1);
    assert_resolves("2", "2", "00112233");
    assert_resolves("Bind:0,2-3", "0,2-3", "00112233");
    assert_resolves("interleave", "0-3", "00112233");
    assert_resolves("INTERLEAVE:1,3", "1,3", "00112233");
    assert_resolves("local", "0-3", "00112233");
    cr_assert_null(ta_numa_new("3-4", NULL));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "node 4 does not exist; the choice is 0-3");
}

Test(numa, local_passes_over_memory_that_is_shared_more_widely) {
    setenv("HWLOC_SYNTHETIC", "[numa(memory=8GB)] package:2 [numa(memory=1GB)] pu:2", 1);
    assert_resolves("local", "0-1", "0011");
    assert_resolves("interleave", "0-2", "0011");
}

Test(numa, nodes_outside_the_cpuset_or_without_memory_are_never_chosen) {
    pretend_machine(&(struct machine){.nodes = 4, .allowed = 0xd, .memoryless = 0x1});
    assert_resolves("interleave", "2-3", "2323");
    assert_resolves("local", "2-3", "2323");
    cr_assert_null(ta_numa_new("0", NULL));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "node 0 has no memory");
    cr_assert_null(ta_numa_new("interleave:1-2", NULL));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "node 1 is outside this process's cpuset");
    char *text = ta_numa_describe();
    cr_assert_str_eq(text, "node 0: no memory, CPUs 0\n"
                           "node 1: 64.0 GiB, CPUs 1; outside this process's cpuset\n"
                           "node 2: 64.0 GiB, CPUs 2\n"
                           "node 3: 64.0 GiB, CPUs 3\n");
    free(text);
}

Test(numa, a_binding_that_would_not_hold_is_an_error) {
    require_binding();
    setenv("HWLOC_SYNTHETIC", "numa:2(indexes=0,1000) pu:1", 1);
    cr_assert_null(ta_numa_new("0", NULL));
    assert_error(TA_ERROR_UNSUPPORTED, "would only pretend");
    setenv("HWLOC_THISSYSTEM", "1", 1);
    /* The kernel refuses the first two, and takes the last with a node left out. */
    static const char *const policies[] = {"1000", "local", "interleave"};
    for (size_t i = 0; i < COUNT(policies); i++) {
        cr_assert_null(ta_numa_new(policies[i], NULL));
        assert_error(TA_ERROR_UNSUPPORTED, "refused to bind");
    }
}

Test(numa, a_sandbox_that_forbids_binding_is_an_error_then_or_later) {
    require_binding();
    ta_allocator *pool = ta_numa_new("0", NULL);
    refuse_system_call(SYS_mbind);
    cr_assert_null(ta_numa_new("0", NULL));
    assert_error(TA_ERROR_UNSUPPORTED, "CAP_SYS_NICE");
    cr_assert_null(ta_alloc(pool, 100, 0));
    assert_error(TA_ERROR_UNSUPPORTED, "refused to bind memory to NUMA nodes 0");
    ta_release(pool);
}

static void grow_and_check(const char *policy, int mode) {
    ta_allocator *pool = ta_numa_new(policy, NULL);
    cr_assert(pool, "%s", ta_error_message());
    char *buffer = NULL;
    for (size_t size = 100; size < 40 * MIB; size += min_size(size * 3, 5 * MIB)) {
        char *larger = alloc_stamped(pool, size);
        alloc_stamped(pool, 300 * KIB);
        ta_free(pool, buffer);
        buffer = larger;
        for (size_t offset = 0; offset < size; offset += MIB) {
            CHECK(has_policy(buffer + offset, mode, 1));
        }
    }
    const struct regions *regions = &((struct pool *)pool)->heap.regions;
    cr_assert(regions->last_mapping > 0 || !regions->can_move);
    ta_release(pool);
}

Test(numa, the_binding_holds_for_moved_pages_and_reaches_no_other_allocator) {
    require_binding();
    grow_and_check("0", MPOL_BIND);
    grow_and_check("interleave:0", MPOL_INTERLEAVE);
    cr_assert(has_policy(ta_alloc(ta_host(), MIB, 0), MPOL_DEFAULT, 0));
}

Test(numa, a_request_larger_than_its_nodes_is_refused) {
    require_binding();
    setenv("HWLOC_SYNTHETIC", "numa:1(memory=100MiB) pu:1", 1);
    setenv("HWLOC_THISSYSTEM", "1", 1);
    ta_allocator *pool = ta_numa_new("0", NULL);
    cr_assert_null(ta_alloc(pool, 101 * MIB, 0));
    assert_error(TA_ERROR_OUT_OF_MEMORY, "'numa bind:0' could not get more");
    ta_free(pool, alloc_stamped(pool, 70 * MIB));
    ta_release(pool);
}

/* ---- The local pools, with a node for each CPU and no bindings ---- */

static ta_allocator *pool_of_node[MAX_NODES];

static ta_allocator *make_unbound(struct topology *topology, const struct placement *placement,
                                  const ta_pool_options *options) {
    (void)topology;
    size_t node = strtoul(node_set_format(&placement->nodes).text, NULL, 10);
    return pool_of_node[node] = ta_pool_new(ta_jemalloc(), options);
}

static bool run_on(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    return sched_setaffinity(0, sizeof set, &set) == 0;
}

Test(numa, a_local_buffer_goes_back_to_its_own_node_wherever_it_is_freed) {
    if (!run_on(1) || !run_on(0)) {
        cr_skip_test("this needs CPUs 0 and 1");
    }
    setenv("HWLOC_SYNTHETIC", "numa:2 pu:1", 1);
    struct policy policy;
    cr_assert_eq(policy_resolve("local", &policy), TA_OK);
    ta_allocator *local = local_pools_new(&policy, NULL, make_unbound);
    topology_release(policy.topology);
    void *buffer = NULL;
    for (size_t turn = 0; turn < 40; turn++) {
        CHECK(run_on((int)(turn % 2)));
        ta_free(local, buffer);
        buffer = alloc_stamped(local, (size_t)64 << turn / 4 * 2);
        CHECK(ta_owns(pool_of_node[turn % 2], buffer) && ta_owns(local, buffer));
        CHECK(stats_of(local).live_bytes == ta_allocated_size(local, buffer));
    }
    ta_free(local, buffer);

    ta_pool_options options = TA_POOL_OPTIONS_INIT;
    options.max_idle_bytes = 0;
    cr_assert_eq(ta_pool_set_options(local, &options), TA_OK);
    assert_at_most(stats_of(local).idle_bytes, 2 * MIB);
    ta_trim(local);
    assert_size(stats_of(local).reserved_bytes, 0);
    ta_release(local);
}

#endif
