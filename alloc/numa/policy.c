#include "alloc/numa/policy.h"

#include "alloc/hooks.h"

#include <string.h>
#include <strings.h>

/* Which nodes the text asks for. */
enum choice { CHOICE_BAD, CHOICE_LISTED, CHOICE_ALL, CHOICE_NEAR_CPUS, CHOICE_NEAR_GPU };

static bool skip_word(const char **text, const char *word) {
    bool found = strncasecmp(*text, word, strlen(word)) == 0;
    *text += found ? strlen(word) : 0;
    return found;
}

static enum choice parse(const char *text, struct placement *placement, unsigned *gpu) {
    if (strcasecmp(text, "local") == 0) {
        return CHOICE_NEAR_CPUS;
    }
    if (strcasecmp(text, "interleave") == 0) {
        placement->interleaved = true;
        return CHOICE_ALL;
    }
    if (skip_word(&text, "gpu:")) {
        return read_index(&text, gpu) && *text == '\0' ? CHOICE_NEAR_GPU : CHOICE_BAD;
    }
    if (!skip_word(&text, "bind:")) {
        placement->interleaved = skip_word(&text, "interleave:");
    }
    return node_set_parse(&placement->nodes, text) ? CHOICE_LISTED : CHOICE_BAD;
}

static ta_error check_listed(const struct topology *topology, const struct node_set *nodes) {
    for (unsigned node = 0; node < MAX_NODES; node++) {
        if (node_set_has(nodes, node) && !node_set_has(&topology->allowed, node)) {
            const char *problem = !node_set_has(&topology->present, node) ? "does not exist"
                                  : topology->node_bytes[node] == 0
                                      ? "has no memory"
                                      : "is outside this process's cpuset";
            return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "NUMA node %u %s; the choice is %s",
                                node, problem, node_set_format(&topology->allowed).text);
        }
    }
    return TA_OK;
}

static ta_error choose_nodes(const struct topology *topology, enum choice choice,
                             const char *gpu_address, struct node_set *nodes) {
    switch (choice) {
    case CHOICE_ALL:
        *nodes = topology->allowed;
        return TA_OK;
    case CHOICE_NEAR_CPUS:
        for (size_t cpu = 0; cpu < topology->cpu_count; cpu++) {
            node_set_add(nodes, topology->nearest_node[cpu]);
        }
        return TA_OK;
    case CHOICE_NEAR_GPU:
        return topology_near_pci(topology, gpu_address, nodes);
    default:
        return check_listed(topology, nodes);
    }
}

ta_error policy_resolve(const char *text, struct policy *policy) {
    *policy = (struct policy){0};
    unsigned gpu = 0;
    enum choice choice = parse(text, &policy->placement, &gpu);
    if (choice == CHOICE_BAD) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                            "bad NUMA policy '%.64s': it must be NODES, bind:NODES, interleave, "
                            "interleave:NODES, local or gpu:N, where NODES is a list such as 0,2-3 "
                            "of numbers under %d",
                            text, MAX_NODES);
    }
    char gpu_address[PCI_ADDRESS_SIZE] = "";
    if (choice == CHOICE_NEAR_GPU && hook_find_gpu_address((int)gpu, gpu_address)) {
        return ta_error_code();
    }
    policy->is_local = choice == CHOICE_NEAR_CPUS;
    policy->topology = topology_load(choice == CHOICE_NEAR_GPU);
    if (!policy->topology) {
        return ta_error_code();
    }
    ta_error error = choose_nodes(policy->topology, choice, gpu_address, &policy->placement.nodes);
    if (error) {
        topology_release(policy->topology);
    }
    return error;
}
