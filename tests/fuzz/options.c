/* Sizes, lists of NUMA nodes, the environment's options and the benchmark's command line. */
#include "bench/control/options.h"
#include "alloc/compiler.h"
#include "alloc/numa/node_set.h"
#include "alloc/pool/options.h"
#include "tests/fuzz/fuzz.h"

#include <getopt.h>

static void parse_size(const char *text) {
    size_t bytes = SIZE_MAX;
    if (ta_parse_size(text, &bytes) != TA_OK) {
        REQUIRE(bytes == SIZE_MAX && *ta_error_message());
        return;
    }
    /* What we print, we read again, to within its one decimal. */
    size_t again = 0;
    REQUIRE(bytes <= PTRDIFF_MAX);
    if (bytes < 1000 * KIB * GIB) {
        REQUIRE(ta_parse_size(ta_format_size(bytes).text, &again) == TA_OK);
        REQUIRE(excess_over(again, bytes) + excess_over(bytes, again) <= bytes / 19);
    }
}

static void parse_variable(const char *name, const char *text) {
    ta_pool_options read = TA_POOL_OPTIONS_INIT;
    ta_pool_options checked;
    REQUIRE(setenv(name, text, 1) == 0);
    if (pool_options_from_environment(&read) == TA_OK) {
        REQUIRE(pool_options_read(&checked, &read) == TA_OK);
    } else {
        REQUIRE(strstr(ta_error_message(), name));
    }
    unsetenv(name);
}

static void parse_nodes(const char *text) {
    struct node_set nodes = {0};
    struct node_set again = {0};
    if (node_set_parse(&nodes, text)) {
        struct node_text written = node_set_format(&nodes);
        REQUIRE(strstr(written.text, "...") || (node_set_parse(&again, written.text) &&
                                                memcmp(&nodes, &again, sizeof nodes) == 0));
    }
}

/* An argument is a line. */
static void parse_command_line(void *text) {
    char *arguments[16] = {"tensalloc-bench"};
    int count = 1;
    for (char *rest = text; rest && count < 15;) {
        arguments[count++] = strsep(&rest, "\n");
    }
    optind = 0;
    options given = options_parse(count, arguments);
    REQUIRE(given.rounds <= MAX_ROUNDS && given.replay == (given.file_count > 0));
    options_free(&given);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    REQUIRE(text);
    parse_size(text);
    parse_nodes(text);
    parse_variable("TENSALLOC_DECAY_SECONDS", text);
    parse_variable("TENSALLOC_MAX_IDLE", text);
    parse_variable("TENSALLOC_HUGE_PAGES", text);
    run_until_exit(parse_command_line, text);
    free(text);
    return 0;
}
