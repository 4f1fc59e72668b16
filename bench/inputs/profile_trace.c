#include "inputs/profile_trace.h"

#include "support.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <tensalloc/trace.h>

bool is_profile_trace(const char *path) {
    static const char magic[] = "\x89tensalloc";
    struct stat about;
    FILE *file = stat(path, &about) == 0 && S_ISREG(about.st_mode) ? fopen(path, "rbe") : NULL;
    if (!file) {
        return false;
    }
    char start[sizeof magic] = "";
    bool whole = fread(start, sizeof magic - 1, 1, file) == 1;
    fclose(file);
    return whole && strcmp(start, magic) == 0;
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
static char *list_of(const char *path, const char *device) {
    struct sink sink = {0};
    FILE *out = fopencookie(&sink, "w", (cookie_io_functions_t){.write = collect});
    if (!out) {
        die("out of memory");
    }
    ta_error error = ta_trace_write_buffer_list(path, device, out);
    if (ferror(out)) {
        die("%s: its buffer list is larger than the limit of 1 GiB", path);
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

char *profile_trace_as_csv(const char *path, bool for_gpu) {
    char *text = for_gpu ? list_of(path, "cuda:0") : NULL;
    text = text ? text : list_of(path, "cpu");
    ta_profile *profile = ta_trace_read(path);
    if (!profile || ta_profile_trace_status(profile) != TA_OK) {
        fputs("tensalloc-bench: ", stderr);
        print_text(stderr, ta_error_message());
        fputc('\n', stderr);
    }
    ta_profile_free(profile);
    if (!text) {
        die("%s: the trace has no buffers on the host", path);
    }
    return text;
}
