#include "control/options.h"

#include "support.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: tensalloc-bench [OPTIONS]                 run the standard set\n"
    "       tensalloc-bench replay FILE... [OPTIONS]  replay traces, or CSV of lower,upper,size\n"
    "\n"
    "Compares tensalloc with glibc, jemalloc, tcmalloc and mimalloc, each in its own process.\n"
    "\n"
    "  --traces DIR      the standard set's buffer lists (default: $TENSALLOC_BENCH_TRACES)\n"
    "  --gpu             compare ta_cuda(0) with cudaMalloc and the bare CUDA pool instead\n"
    "  --filter TEXT     only the cases whose name contains TEXT\n"
    "  --allocators A,B  only these allocators\n"
    "  --peer NAME=PATH  add a malloc library, or say where a known one is; may be repeated\n"
    "  --rounds N        measure everything N times (default: 5, fewer for what takes seconds)\n"
    "  --steps N         age each heap for N steps; with replay, adds the ageing cases\n"
    "  --json OUT        also write the results as JSON\n"
    "  --list            print the cases and the allocators, and measure nothing\n"
    "  --help            print this\n";

static size_t parse_count(const char *option, const char *text, int most) {
    char *end = NULL;
    long count = strtol(text, &end, 10);
    if (*end != '\0' || count < 1 || count > most) {
        die("%s takes a whole number from 1 to %d, not '%s'", option, most, text);
    }
    return (size_t)count;
}

static void add_operand(options *given, const char *operand) {
    if (given->replay) {
        given->files[given->file_count++] = operand;
    } else if (strcmp(operand, "replay") == 0) {
        given->replay = true;
    } else {
        die("unknown command '%s'; to replay a file, use: replay FILE", operand);
    }
}

options options_parse(int argc, char **argv) {
    enum { OPERAND = 1, TRACES = 256, FILTER, ALLOCATORS, PEER, ROUNDS, STEPS, JSON, LIST, GPU };
    static const struct option known[] = {
        {"traces", required_argument, NULL, TRACES},
        {"filter", required_argument, NULL, FILTER},
        {"allocators", required_argument, NULL, ALLOCATORS},
        {"peer", required_argument, NULL, PEER},
        {"rounds", required_argument, NULL, ROUNDS},
        {"steps", required_argument, NULL, STEPS},
        {"json", required_argument, NULL, JSON},
        {"list", no_argument, NULL, LIST},
        {"gpu", no_argument, NULL, GPU},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    options given = {.files = zeroed_array((size_t)argc, sizeof(char *)),
                     .peers = zeroed_array((size_t)argc, sizeof(char *))};
    for (;;) {
        const char *argument = argv[optind];
        int option = getopt_long(argc, argv, "-:h", known, NULL);
        if (option == -1) {
            break;
        }
        switch (option) {
        case OPERAND:
            add_operand(&given, optarg);
            break;
        case TRACES:
            given.traces = optarg;
            break;
        case FILTER:
            given.filter = optarg;
            break;
        case ALLOCATORS:
            given.allocators = optarg;
            break;
        case PEER:
            given.peers[given.peer_count++] = optarg;
            break;
        case ROUNDS:
            given.rounds = parse_count("--rounds", optarg, MAX_ROUNDS);
            break;
        case STEPS:
            given.steps = parse_count("--steps", optarg, MAX_STEPS);
            break;
        case JSON:
            given.json = optarg;
            break;
        case LIST:
            given.list = true;
            break;
        case GPU:
            given.gpu = true;
            break;
        case 'h':
            fputs(usage, stdout);
            exit(0);
        case ':':
            die("%s needs a value", argument);
        default:
            die("unknown option '%s'; see --help", argument);
        }
    }
    while (optind < argc) {
        add_operand(&given, argv[optind++]);
    }
    if (given.replay && given.file_count == 0) {
        die("replay needs a file");
    }
    if (given.gpu && given.peer_count > 0) {
        die("--peer adds a malloc library, which --gpu has no use for");
    }
    if (given.gpu && given.steps > 0) {
        die("--steps is for the ageing cases, which --gpu does not have");
    }
    const char *packaged = getenv("TENSALLOC_BENCH_TRACES");
    if (!given.traces && packaged && *packaged) {
        given.traces = packaged;
    }
    return given;
}

void options_free(options *given) {
    free(given->files);
    free(given->peers);
}
