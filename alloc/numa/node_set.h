/* A set of NUMA nodes, by the kernel's numbers, and its text: "0,2-3". */
#ifndef ALLOC_NUMA_NODE_SET_H
#define ALLOC_NUMA_NODE_SET_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The most nodes that a Linux kernel can be built for. */
enum { MAX_NODES = 1024 };

/* A zeroed struct is the empty set. */
struct node_set {
    uint64_t words[MAX_NODES / 64];
};

static inline void node_set_add(struct node_set *set, unsigned node) {
    assert(node < MAX_NODES);
    set->words[node / 64] |= UINT64_C(1) << node % 64;
}

static inline bool node_set_has(const struct node_set *set, unsigned node) {
    return node < MAX_NODES && (set->words[node / 64] >> node % 64 & 1);
}

/* Reads a number under MAX_NODES and the blanks around it, and moves `*text` past them. */
bool read_index(const char **text, unsigned *index);

/* Adds the nodes that the whole of `text` lists. False if it is no such list. */
bool node_set_parse(struct node_set *set, const char *text);

/* A list too long for this ends in "...". */
struct node_text {
    char text[96];
};
struct node_text node_set_format(const struct node_set *set);

#endif
