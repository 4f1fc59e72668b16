#include "reports/report_json.h"

#include "reports/json.h"
#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { REPORT_VERSION = 1 };

static void write_if_known(json *writer, const char *key, size_t value) {
    json_number(writer, key, value ? (double)value : NAN);
}

static void write_machine(json *writer, const machine *host) {
    json_open(writer, "machine", '{');
    json_text(writer, "cpu", host->cpu);
    write_if_known(writer, "cpus", host->cpus);
    write_if_known(writer, "cores", host->cores);
    write_if_known(writer, "numa_nodes", host->numa_nodes);
    json_open(writer, "cache_bytes", '[');
    for (size_t level = 0; level < CACHE_LEVELS; level++) {
        write_if_known(writer, NULL, host->cache_bytes[level]);
    }
    json_close(writer, ']');
    write_if_known(writer, "memory_bytes", host->memory_bytes);
    write_if_known(writer, "page_bytes", host->page_bytes);
    json_text(writer, "huge_pages", host->huge_pages);
    json_text(writer, "kernel", host->kernel);
    json_close(writer, '}');
}

static void write_environment(json *writer) {
    json_open(writer, "environment", '{');
    for (size_t i = 0; i < TENSALLOC_VARIABLES; i++) {
        const char *value = getenv(tensalloc_variables[i]);
        if (value) {
            json_text(writer, tensalloc_variables[i], value);
        }
    }
    json_close(writer, '}');
}

static void write_allocator(json *writer, const subject *who) {
    json_open(writer, NULL, '{');
    json_text(writer, "name", who->name);
    json_bool(writer, "peer", who->role == ROLE_PEER);
    json_text(writer, "status", status_name(who->probe.status));
    json_text(writer, "detail", who->probe.detail);
    json_text(writer, "library", who->probe.identity.library);
    json_text(writer, "version", who->probe.identity.version);
    json_text(writer, "setting", who->setting);
    json_text(writer, "proof", who->probe.status == STATUS_OK ? who->probe.identity.proof : NULL);
    json_close(writer, '}');
}

static void write_cell(json *writer, const results *all, size_t case_index, size_t subject_index) {
    const cell *item = cell_at(all, case_index, subject_index);
    const workload *work = all->cases.items[case_index].workload;
    json_open(writer, all->subjects.items[subject_index].name, '{');
    json_text(writer, "status", status_name(item->status));
    json_text(writer, "detail", item->detail);
    json_open(writer, "metrics", '{');
    for (size_t m = 0; cell_measured(item) && m < metric_count(work); m++) {
        figure value = figure_of(all, case_index, subject_index, m);
        json_open(writer, work->metrics[m].key, '{');
        json_number(writer, "median", value.median);
        json_number(writer, "ratio", value.ratio);
        json_number(writer, "ratio_to_pool", value.ratio_to_pool);
        json_open(writer, "samples", '[');
        for (size_t round = 0; round < item->rounds; round++) {
            json_number(writer, NULL, item->samples[m][round]);
        }
        json_close(writer, ']');
        json_close(writer, '}');
    }
    json_close(writer, '}');
    json_close(writer, '}');
}

static void write_case(json *writer, const results *all, size_t case_index) {
    const bench_case *what = &all->cases.items[case_index];
    json_open(writer, NULL, '{');
    json_text(writer, "name", what->name);
    if (what->trace.event_count > 0) {
        json_number(writer, "buffers", (double)what->trace.event_count / 2);
        /* A case that scales its trace has the new peak as its parameter. */
        json_number(writer, "peak_live_bytes",
                    (double)(what->parameter ? what->parameter : what->trace.peak_live_bytes));
    }
    json_open(writer, "results", '{');
    for (size_t i = 0; i < all->subjects.count; i++) {
        if (cell_at(all, case_index, i)->applies) {
            write_cell(writer, all, case_index, i);
        }
    }
    json_close(writer, '}');
    json_close(writer, '}');
}

static void write_summary(json *writer, const results *all, const char *key) {
    json_open(writer, key, '{');
    for (size_t i = 0; i < all->subjects.count; i++) {
        summary found;
        if (summarise(all, i, key, &found)) {
            json_open(writer, all->subjects.items[i].name, '{');
            json_number(writer, "geometric_mean", found.geometric_mean);
            json_number(writer, "worst", found.worst);
            json_text(writer, "worst_case", found.worst_case);
            json_close(writer, '}');
        }
    }
    json_close(writer, '}');
}

__attribute__((noreturn)) static void cannot_write(const char *path, int error) {
    die("cannot write %s: %s", path, strerror(error));
}

/* A trace's writer holds an exclusive lock on its file. Our shared lock fails if there is one, and
 * stops one from starting until the report is closed. */
static void lock_against_traces(int file, const char *path) {
    if (flock(file, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        die("cannot write %s: a trace is being written to it", path);
    }
}

/* Dies if a trace is being written to the path. It opens the file for reading, because opening a
 * pipe for writing and closing it again would end its reader's input. */
static void refuse_live_trace(const char *path) {
    struct stat about;
    bool can_be_trace =
        stat(path, &about) == 0 && (S_ISREG(about.st_mode) || S_ISFIFO(about.st_mode));
    int file = can_be_trace ? open(path, O_RDONLY | O_NONBLOCK) : -1;
    if (file >= 0) {
        lock_against_traces(file, path);
        close(file);
    }
}

/* The file is truncated only once it is known not to be a live trace, because that would crash the
 * trace's writer. */
static FILE *open_report(const char *path) {
    refuse_live_trace(path); /* NFS gives the lock below only to a descriptor that can read */
    int file = open(path, O_WRONLY | O_CREAT, 0666);
    if (file < 0) {
        cannot_write(path, errno);
    }
    lock_against_traces(file, path);
    struct stat about;
    bool ready = fstat(file, &about) == 0 && (!S_ISREG(about.st_mode) || ftruncate(file, 0) == 0);
    FILE *out = ready ? fdopen(file, "w") : NULL;
    if (!out) {
        cannot_write(path, errno);
    }
    return out;
}

void check_json_path(const char *path) {
    refuse_live_trace(path);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0666);
    struct stat about;
    if (file >= 0) {
        close(file);
        unlink(path);
    } else if (errno != EEXIST || access(path, W_OK) != 0) {
        cannot_write(path, errno);
    } else if (stat(path, &about) == 0 && S_ISDIR(about.st_mode)) {
        cannot_write(path, EISDIR);
    }
}

void write_json(const char *path, const machine *host, const results *all) {
    json writer = {.out = open_report(path)};
    json_open(&writer, NULL, '{');
    json_number(&writer, "version", REPORT_VERSION);
    write_machine(&writer, host);
    write_environment(&writer);
    json_open(&writer, "allocators", '[');
    for (size_t i = 0; i < all->subjects.count; i++) {
        write_allocator(&writer, &all->subjects.items[i]);
    }
    json_close(&writer, ']');
    json_open(&writer, "cases", '[');
    for (size_t i = 0; i < all->cases.count; i++) {
        write_case(&writer, all, i);
    }
    json_close(&writer, ']');
    json_open(&writer, "summary", '{');
    for (size_t i = 0; i < SUMMARY_METRICS; i++) {
        write_summary(&writer, all, summary_metrics[i].key);
    }
    json_close(&writer, '}');
    json_close(&writer, '}');
    bool failed = ferror(writer.out) != 0;
    if (fclose(writer.out) != 0 || failed) {
        cannot_write(path, failed ? EIO : errno);
    }
}
