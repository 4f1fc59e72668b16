#include "control/catalog.h"

#include "control/machine.h"
#include "control/subject.h"
#include "inputs/buffer_list.h"
#include "stats.h"
#include "support.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum {
    FOR_MEMORY = ROLE_HOST | ROLE_PEER,
    FOR_PAGES = FOR_MEMORY | ROLE_DENSE,
    FOR_FRAMEWORKS = FOR_MEMORY | ROLE_ADAPTER,
    FOR_REPLAY = FOR_FRAMEWORKS | ROLE_TRACKED,
    FOR_CALLS = FOR_REPLAY | ROLE_BASE,
};

#define PAIRS "allocate and free one size, untouched"
#define SMALL "4 to 32 KiB"
#define MEDIUM "32 to 256 KiB"
#define LARGE "64 KiB to 4 MiB"
#define THREADS(mix) "each thread replaces buffers of " mix "; elapsed time over all pairs"
#define HANDOFF(mix) "one thread allocates " mix ", another frees"

static const struct {
    const char *name;
    const workload *workload;
    size_t parameter;
    unsigned roles;
    size_t needed_bytes;
    const char *description;
} microbenchmarks[] = {
    {"latency/64B", &latency_pairs, 64, FOR_CALLS, 0, PAIRS},
    {"latency/1KiB", &latency_pairs, KIB, FOR_CALLS, 0, PAIRS},
    {"latency/16KiB", &latency_pairs, 16 * KIB, FOR_CALLS, 0, PAIRS},
    {"latency/256KiB", &latency_pairs, 256 * KIB, FOR_CALLS, 0, PAIRS},
    {"latency/4MiB", &latency_pairs, 4 * MIB, FOR_CALLS, 0, PAIRS},
    {"latency/64MiB", &latency_pairs, 64 * MIB, FOR_CALLS, 0, PAIRS},
    {"latency/1GiB", &latency_pairs, GIB, FOR_CALLS, GIB, PAIRS},
    {"crowded-heap", &latency_crowded, 0, FOR_CALLS, 2 * GIB,
     "waves of 384 buffers of 64 to 256 KiB among 500 live ones and 500 holes, then 5,000"},
    {"threads/small/01", &threads_small, 1, FOR_CALLS, 0, THREADS(SMALL)},
    {"threads/small/02", &threads_small, 2, FOR_CALLS, 0, THREADS(SMALL)},
    {"threads/small/04", &threads_small, 4, FOR_CALLS, 0, THREADS(SMALL)},
    {"threads/small/08", &threads_small, 8, FOR_CALLS, 0, THREADS(SMALL)},
    {"threads/small/16", &threads_small, 16, FOR_CALLS, 0, THREADS(SMALL)},
    {"threads/medium/01", &threads_medium, 1, FOR_CALLS, 0, THREADS(MEDIUM)},
    {"threads/medium/02", &threads_medium, 2, FOR_CALLS, 0, THREADS(MEDIUM)},
    {"threads/medium/16", &threads_medium, 16, FOR_CALLS, 0, THREADS(MEDIUM)},
    {"threads/large/01", &threads_large, 1, FOR_CALLS, 0, THREADS(LARGE)},
    {"threads/large/02", &threads_large, 2, FOR_CALLS, 0, THREADS(LARGE)},
    {"threads/large/04", &threads_large, 4, FOR_CALLS, 0, THREADS(LARGE)},
    {"threads/large/08", &threads_large, 8, FOR_CALLS, 0, THREADS(LARGE)},
    {"threads/large/16", &threads_large, 16, FOR_CALLS, GIB, THREADS(LARGE)},
    {"producer-consumer/small", &handoff_small, 0, FOR_CALLS, 0, HANDOFF(SMALL)},
    {"producer-consumer/large", &handoff_large, 0, FOR_CALLS, GIB / 2, HANDOFF(LARGE)},
    {"oversubscribed/1MiB", &oversubscribed_large, 128, FOR_FRAMEWORKS, GIB / 2,
     "128 threads allocate and free 1 MiB, untouched; elapsed time over all pairs"},
    {"oversubscribed/profile", &oversubscribed_profile, 128, ROLE_ADAPTER, 0,
     "128 threads run small ops under a profile, freely and then under one mutex"},
    {"oversubscribed/trace", &oversubscribed_trace, 128, ROLE_ADAPTER, 0,
     "the same under a profile that writes a trace"},
    {"growth/small-steps", &growth_small_steps, 10 * MIB, FOR_FRAMEWORKS, GIB / 2,
     "realloc a buffer by 1 KiB at a time, up to 10 MiB"},
    {"growth/large-steps", &growth_large_steps, 320 * MIB, FOR_FRAMEWORKS, 4 * GIB,
     "realloc a buffer by 8 MiB at a time, up to 320 MiB"},
    {"growth/in-turn", &growth_in_turn, 32 * MIB, FOR_FRAMEWORKS, GIB,
     "realloc two buffers in turn by 256 KiB, up to 32 MiB, with small ones kept between"},
    {"pages/first-touch", &first_touch, 256 * MIB, FOR_PAGES, GIB / 2,
     "allocate 256 MiB in a new process and touch every page"},
    {"pages/sparse", &sparse_touch, 2 * GIB, FOR_PAGES, 3 * GIB,
     "allocate 2 GiB and write one byte in every 2 MiB"},
    {"pages/streams", &aliased_streams, MIB, FOR_MEMORY, 0,
     "a kernel that sums 12 buffers of 1 MiB, element by element"},
    {"footprint/growing", &growing_buffers, 0, FOR_MEMORY, 4 * GIB,
     "4 buffers regrown by 1 MiB up to 40 MiB, with small ones kept between"},
    {"footprint/phases", &changing_phases, 384 * MIB, FOR_MEMORY, 2 * GIB,
     "4 phases of 384 MiB, each with other sizes; one buffer in 50 survives"},
    {"footprint/small-then-large", &small_then_large, 512 * MIB, FOR_MEMORY, 2 * GIB,
     "512 MiB in buffers up to 16 KiB, freed, then as much in buffers of 8 MiB"},
    {"footprint/holes", &pinned_holes, 512 * MIB, FOR_MEMORY, 2 * GIB,
     "512 MiB in pinned holes of 1.5 MiB, then as much in buffers of 8 MiB"},
    {"idle/trim", &idle_after_release, GIB, FOR_MEMORY, 2 * GIB,
     "resident after 1 GiB is freed and the allocator's release call is made"},
    {"idle/decay", &idle_after_decay, GIB, FOR_MEMORY, 2 * GIB,
     "resident 8 s after 1 GiB is freed, with a trickle of small calls"},
    {"tracker", &tracker_op, 0, ROLE_HOST, 0, "one op: a new tracker, two buffers, finish"},
    {"scope", &profiler_scope, 0, ROLE_HOST, 0, "begin and end a profiler scope"},
};

/* The workloads that take a trace. Their numbers follow those of the microbenchmarks. */
static const workload *const replays[] = {&replay_touched, &replay_calls, &device_timed,
                                          &device_counted, &ageing_heap,  &limited_heap};

enum { FIRST_REPLAY = COUNT_OF(microbenchmarks) };

int workload_number(const workload *work) {
    for (size_t i = 0; i < COUNT_OF(microbenchmarks); i++) {
        if (microbenchmarks[i].workload == work) {
            return (int)i;
        }
    }
    size_t i = 0;
    while (i + 1 < COUNT_OF(replays) && replays[i] != work) {
        i++;
    }
    return FIRST_REPLAY + (int)i;
}

const workload *workload_numbered(int number) {
    if (number < FIRST_REPLAY) {
        return microbenchmarks[number].workload;
    }
    return replays[number - FIRST_REPLAY];
}

static void case_free(bench_case *item) {
    free(item->name);
    free(item->description);
    free(item->trace.events);
}

/* Takes over the case's strings and events. */
static void add_case(case_list *cases, const options *given, bench_case item) {
    if (given->filter && !strstr(item.name, given->filter)) {
        case_free(&item);
        return;
    }
    cases->items = resized_array(cases->items, cases->count + 1, sizeof item);
    cases->items[cases->count++] = item;
}

static trace trace_copy(trace original) {
    trace copy = original;
    copy.events = zeroed_array(original.event_count, sizeof(trace_event));
    memcpy(copy.events, original.events, original.event_count * sizeof(trace_event));
    return copy;
}

static void add_device_replay(case_list *cases, const options *given, const char *name,
                              trace events, bool timed) {
    bench_case item = {
        .name = formatted("gpu/%s/%s", name, timed ? "time" : "driver-calls"),
        .description = formatted("%zu buffers, peak live %s, %s", events.event_count / 2,
                                 ta_format_size(events.peak_live_bytes).text,
                                 timed ? "on one stream" : "calls a pair"),
        .workload = timed ? &device_timed : &device_counted,
        .trace = trace_copy(events),
        .roles = ROLE_HOST | ROLE_PEER,
    };
    add_case(cases, given, item);
}

static void add_replay(case_list *cases, const options *given, const char *name, trace events,
                       bool recorded, bool touched) {
    bench_case item = {
        .name = formatted("%s/%s", name, touched ? "touched" : "calls"),
        .description =
            formatted("%zu buffers, peak live %s, %s page touched", events.event_count / 2,
                      ta_format_size(events.peak_live_bytes).text, touched ? "every" : "no"),
        .workload = touched ? &replay_touched : &replay_calls,
        .trace = trace_copy(events),
        .recorded = recorded,
        .roles = touched ? FOR_REPLAY : FOR_CALLS,
        .needed_bytes = events.peak_live_bytes,
    };
    add_case(cases, given, item);
}

/* The cases that scale a trace up and repeat it with batches of varying size. */
static void add_long_jobs(case_list *cases, const options *given, const char *name, trace events) {
    static const size_t gibibytes[] = {14, 140};
    for (size_t i = 0; i < COUNT_OF(gibibytes); i++) {
        add_case(cases, given,
                 (bench_case){
                     .name = formatted("ageing/%zuGiB/%s", gibibytes[i], name),
                     .description = formatted("steps of varying batch size, a byte in each 2 MiB"),
                     .workload = &ageing_heap,
                     .parameter = gibibytes[i] * GIB,
                     .steps = given->steps,
                     .trace = trace_copy(events),
                     /* On the larger heap some peers take seconds for each step. */
                     .roles = i == 0 || given->steps > 0 ? FOR_MEMORY : ROLE_HOST,
                     .needed_bytes = gibibytes[i] * GIB / 32,
                 });
    }
    add_case(cases, given,
             (bench_case){
                 .name = formatted("address-limit/%s", name),
                 .description = formatted("the least ulimit -v for 30 such steps of up to 2 GiB"),
                 .workload = &limited_heap,
                 .parameter = 2 * GIB,
                 .trace = trace_copy(events),
                 .roles = FOR_MEMORY,
             });
}

/* Takes over the events. */
static void add_replays(case_list *cases, const options *given, const char *name, trace events,
                        bool recorded) {
    if (given->gpu) {
        add_device_replay(cases, given, name, events, true);
        add_device_replay(cases, given, name, events, false);
    } else {
        add_replay(cases, given, name, events, recorded, true);
        add_replay(cases, given, name, events, recorded, false);
    }
    free(events.events);
}

static bool has_csv_suffix(const char *name) {
    size_t length = strlen(name);
    return length > 4 && strcasecmp(name + length - 4, ".csv") == 0;
}

static void add_file(case_list *cases, const options *given, const char *path, const char *label) {
    trace events = buffer_list_read(path, given->gpu);
    size_t available = available_memory();
    /* A file that the user named is refused if it cannot fit. One in the standard set is only
     * skipped later, like any other case that needs too much memory. */
    if (given->replay && !given->gpu && events.peak_live_bytes > available) {
        die("%s: its peak of %s cannot fit in the %s of memory available", path,
            ta_format_size(events.peak_live_bytes).text, ta_format_size(available).text);
    }
    int length = (int)strlen(label) - (has_csv_suffix(label) ? 4 : 0);
    char *name = formatted("replay/%.*s", length, label);
    if (given->replay && given->steps > 0) {
        add_long_jobs(cases, given, name + strlen("replay/"), events);
    }
    add_replays(cases, given, name, events, true);
    free(name);
}

/* A case is named after its file, or after the whole path if two files have the same name. */
static void add_named_files(case_list *cases, const options *given) {
    for (size_t i = 0; i < given->file_count; i++) {
        const char *path = given->files[i];
        const char *label = basename(path);
        for (size_t other = 0; other < given->file_count; other++) {
            if (other != i && strcmp(given->files[other], path) == 0) {
                die("%s is named twice", path);
            }
            if (other != i && strcmp(basename(given->files[other]), basename(path)) == 0) {
                label = path;
            }
        }
        add_file(cases, given, path, label);
    }
}

static int is_buffer_list(const struct dirent *entry) {
    return entry->d_name[0] != '.' && has_csv_suffix(entry->d_name);
}

static void add_folder(case_list *cases, const options *given) {
    struct dirent **entries = NULL;
    int count = scandir(given->traces, &entries, is_buffer_list, alphasort);
    if (count <= 0) {
        die("%s: %s", given->traces, count < 0 ? strerror(errno) : "holds no .csv file");
    }
    for (int i = 0; i < count; i++) {
        char *path = formatted("%s/%s", given->traces, entries[i]->d_name);
        add_file(cases, given, path, entries[i]->d_name);
        free(path);
        free(entries[i]);
    }
    free(entries);
}

/* No size comes twice, so a cache of exact sizes is no help. */
static trace random_shapes(void) {
    enum { BUFFERS = 1000, LONGEST_LIFE = 256 };
    lifetime buffers[BUFFERS];
    uint64_t seed = 1;
    for (int64_t i = 0; i < BUFFERS; i++) {
        int64_t life = 1 + (int64_t)(random_next(&seed) % LONGEST_LIFE);
        buffers[i] = (lifetime){i, i + life, random_size(&seed, KIB, 16 * MIB)};
    }
    return trace_from_lifetimes(buffers, BUFFERS);
}

/* One size, allocated and freed over and over. */
static void add_device_pairs(case_list *cases, const options *given, const char *name,
                             size_t size) {
    enum { BUFFERS = 1000 };
    lifetime buffers[BUFFERS];
    for (int64_t i = 0; i < BUFFERS; i++) {
        buffers[i] = (lifetime){i, i + 1, size};
    }
    add_replays(cases, given, name, trace_from_lifetimes(buffers, BUFFERS), false);
}

/* These use the U-Net's trace, whose buffers fragment a heap most. An installed copy of the traces
 * lacks it, and then the random shapes stand in. */
static void add_standard_long_jobs(case_list *cases, const options *given) {
    char *path = given->traces ? formatted("%s/more/unet_train.csv", given->traces) : NULL;
    bool has_unet = path && access(path, F_OK) == 0;
    trace events = has_unet ? buffer_list_read(path, false) : random_shapes();
    add_long_jobs(cases, given, has_unet ? "unet_train" : "random", events);
    free(events.events);
    free(path);
}

static void add_standard_set(case_list *cases, const options *given) {
    if (given->traces) {
        add_folder(cases, given);
    } else if (!given->filter) {
        fputs("tensalloc-bench: without --traces DIR, no recorded trace is replayed\n", stderr);
    }
    add_replays(cases, given, "random-shapes", random_shapes(), false);
    if (given->gpu) {
        add_device_pairs(cases, given, "pairs/1KiB", KIB);
        add_device_pairs(cases, given, "pairs/1MiB", MIB);
        add_device_pairs(cases, given, "pairs/256MiB", 256 * MIB);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(microbenchmarks); i++) {
        add_case(cases, given,
                 (bench_case){.name = formatted("%s", microbenchmarks[i].name),
                              .description = formatted("%s", microbenchmarks[i].description),
                              .workload = microbenchmarks[i].workload,
                              .parameter = microbenchmarks[i].parameter,
                              .roles = microbenchmarks[i].roles,
                              .needed_bytes = microbenchmarks[i].needed_bytes});
    }
    add_standard_long_jobs(cases, given);
}

case_list cases_choose(const options *given) {
    case_list cases = {0};
    if (given->replay) {
        add_named_files(&cases, given);
    } else {
        add_standard_set(&cases, given);
    }
    if (cases.count == 0) {
        die("no case has '%s' in its name; --list names them%s", given->filter,
            given->replay || given->traces ? "" : ", and --traces DIR adds the replays");
    }
    return cases;
}

void cases_free(case_list *cases) {
    for (size_t i = 0; i < cases->count; i++) {
        case_free(&cases->items[i]);
    }
    free(cases->items);
}
