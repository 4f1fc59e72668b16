#include "inputs/profile_trace.h"

#include "support.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <tensalloc/rows.h>
#include <tensalloc/trace.h>

static bool starts_with(const char *path, const char *magic) {
    struct stat about;
    FILE *file = stat(path, &about) == 0 && S_ISREG(about.st_mode) ? fopen(path, "rbe") : NULL;
    if (!file) {
        return false;
    }
    char start[16] = "";
    bool whole = fread(start, strlen(magic), 1, file) == 1;
    fclose(file);
    return whole && strcmp(start, magic) == 0;
}

static bool is_pickle(const char *path) {
    return starts_with(path, "\x80\2") || starts_with(path, "\x80\3") ||
           starts_with(path, "\x80\4") || starts_with(path, "\x80\5");
}

/* NULL unless the file is a snapshot that has been converted. */
static const char *trace_of_snapshot(const char *path) {
    struct stat about;
    if (stat(path, &about) != 0) {
        return NULL;
    }
    char name[96];
    snprintf(name, sizeof name, "TENSALLOC_BENCH_TRACE_OF_%ju_%ju", (uintmax_t)about.st_dev,
             (uintmax_t)about.st_ino);
    return getenv(name);
}

bool is_profile_trace(const char *path) {
    return starts_with(path, "\x89tensalloc") || is_pickle(path) || trace_of_snapshot(path);
}

struct sink {
    char *text;
    size_t length;
    size_t capacity;
};

static ssize_t collect(void *cookie, const char *bytes, size_t size) {
    struct sink *sink = cookie;
    if (sink->length + size > GIB) {
        errno = EFBIG;
        return 0;
    }
    if (sink->length + size >= sink->capacity) {
        sink->capacity = 2 * (sink->length + size);
        sink->text = resized_array(sink->text, sink->capacity + 1, 1);
    }
    *(char *)mempcpy(sink->text + sink->length, bytes, size) = '\0';
    sink->length += size;
    return (ssize_t)size;
}

/* NULL if the trace has no buffers on the device. */
static char *list_of(const char *name, const char *path, const char *device) {
    struct sink sink = {0};
    FILE *out = fopencookie(&sink, "w", (cookie_io_functions_t){.write = collect});
    if (!out) {
        die("out of memory");
    }
    ta_error error = ta_trace_write_buffer_list(path, device, out);
    if (ferror(out)) {
        die("%s: its buffer list is larger than the limit of 1 GiB", name);
    }
    if (error != TA_OK && error != TA_ERROR_INVALID_ARGUMENT) {
        die("%s", ta_error_message());
    }
    fclose(out);
    if (sink.text && strchr(sink.text, '\n') != strrchr(sink.text, '\n')) {
        return sink.text;
    }
    free(sink.text);
    return NULL;
}

struct fullest {
    char name[32];
    size_t peak;
};

static bool find_fullest_gpu(void *context, const ta_device_row *device, const ta_op_row *op) {
    struct fullest *fullest = context;
    if (!op && strchr(device->name, ':') && device->peak_bytes > fullest->peak) {
        fullest->peak = device->peak_bytes;
        snprintf(fullest->name, sizeof fullest->name, "%s", device->name);
    }
    return true;
}

char *profile_trace_as_csv(const char *name, bool for_gpu) {
    const char *path = trace_of_snapshot(name);
    if (!path && is_pickle(name)) {
        die("%s: it is a pickle; `tensalloc bench replay`, of the Python package, reads snapshots",
            name);
    }
    path = path ? path : name;
    struct fullest gpu = {"cuda:0", 0};
    ta_profile *profile = ta_trace_read(path);
    if (!profile || ta_profile_visit(profile, find_fullest_gpu, &gpu) != TA_OK) {
        die("%s", ta_error_message());
    }
    if (ta_profile_trace_status(profile) != TA_OK) {
        fputs("tensalloc-bench: ", stderr);
        print_text(stderr, ta_error_message());
        fputc('\n', stderr);
    }
    char *json = ta_profile_json(profile);
    if (json && strstr(json, "\n  \"dropped\": {")) {
        fputs("tensalloc-bench: the trace has dropped its first events, so only the later ones are "
              "replayed\n",
              stderr);
    }
    free(json);
    ta_profile_free(profile);

    char *text = list_of(name, path, for_gpu ? "cuda:0" : "cpu");
    text = text ? text : list_of(name, path, gpu.name);
    text = text ? text : list_of(name, path, "cpu");
    if (!text) {
        die("%s: the trace has no buffers on the host or on a GPU", name);
    }
    return text;
}
