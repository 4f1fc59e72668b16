/* The command line. */
#ifndef BENCH_CONTROL_OPTIONS_H
#define BENCH_CONTROL_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>

enum { DEFAULT_ROUNDS = 5, MAX_ROUNDS = 100, MAX_STEPS = 1000000000 };

/* Strings are the command line's own, and NULL when not given. */
typedef struct {
    bool replay;
    const char **files;
    size_t file_count;
    const char **peers; /* each NAME=PATH */
    size_t peer_count;
    const char *traces;
    const char *filter;
    const char *allocators;
    const char *json;
    size_t rounds; /* 0 when not given */
    size_t steps;  /* likewise */
    bool list;
    bool gpu;
} options;

/* Exits after --help, and dies on a mistake. */
options options_parse(int argc, char **argv);

void options_free(options *given);

#endif
