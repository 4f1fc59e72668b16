#include "tracking/mapped_probe.h"

#include "alloc/os/os.h"
#include "tracking/analysis/analysis.h"
#include "tracking/buffer_numbers.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    PROBES = 512, /* spread over all the buffers by size, besides one in each */
    MAX_TMPFS_MOUNTS = 64,
    PAUSE_PER_PROBE_TIME = 200,
};

static struct mapped_source *sources;

void mapped_source_add(struct mapped_source *source, const struct buffer_map *buffers) {
    *source = (struct mapped_source){sources, buffers};
    sources = source;
}

void mapped_source_remove(struct mapped_source *source) {
    for (struct mapped_source **link = &sources; *link; link = &(*link)->next) {
        if (*link == source) {
            *link = source->next;
            return;
        }
    }
}

/* ---- Pages. System calls go through syscall(), so that none is a cancellation point. ---- */

enum page_kind { PAGE_ABSENT, PAGE_ANONYMOUS, PAGE_OF_A_FILE };

struct survey {
    long pagemap;
    size_t column; /* of the profile */
    size_t stride;
    unsigned long tmpfs_minors[MAX_TMPFS_MOUNTS];
    size_t tmpfs_count;
    size_t shared;
};

static enum page_kind kind_at(const struct survey *survey, uintptr_t address) {
    enum { PRESENT_BIT = 63, FILE_BIT = 61 };
    uint64_t entry = 0;
    syscall(SYS_pread64, survey->pagemap, &entry, sizeof entry,
            address / os_page_size() * sizeof entry);
    if (!(entry >> PRESENT_BIT)) {
        return PAGE_ABSENT;
    }
    return entry >> FILE_BIT & 1 ? PAGE_OF_A_FILE : PAGE_ANONYMOUS;
}

/* Cuts the buffer into equal parts, and lets the page in the middle of each stand for it. */
static size_t estimate(const struct survey *survey, const struct buffer *buffer,
                       enum page_kind kind) {
    size_t parts = buffer->requested / survey->stride + 1;
    size_t part = buffer->requested / parts;
    size_t found = 0;
    for (size_t i = 0; i < parts; i++) {
        found += kind_at(survey, (uintptr_t)buffer->ptr + i * part + part / 2) == kind;
    }
    return found == parts ? buffer->requested : found * part;
}

/* Over the buffers that start from `low` up to `high`. */
static size_t estimate_all(const struct survey *survey, uintptr_t low, uintptr_t high,
                           enum page_kind kind) {
    size_t bytes = 0;
    for (const struct mapped_source *source = sources; source; source = source->next) {
        for (size_t i = 0; i <= source->buffers->mask; i++) {
            const struct buffer *buffer = &source->buffers->slots[i];
            uintptr_t start = (uintptr_t)buffer->ptr;
            if (start && low <= start && start < high &&
                buffer_number(buffer, survey->column) != NO_BUFFER) {
                bytes += estimate(survey, buffer, kind);
            }
        }
    }
    return bytes;
}

/* ---- Shared memory, which the page map does not tell from files ---- */

static char *skip_fields(char *line, int count) {
    for (; count > 0; count--) {
        line += strcspn(line, " ");
        line += strspn(line, " ");
    }
    return line;
}

/* A line of mountinfo is "36 35 0:24 / /dev/shm rw - tmpfs shm rw". */
static bool read_mount(char *line, void *context) {
    struct survey *survey = context;
    const char *device = skip_fields(line, 2);
    if (strstr(line, " - tmpfs ") && strncmp(device, "0:", 2) == 0) {
        survey->tmpfs_minors[survey->tmpfs_count++] = strtoul(device + 2, NULL, 10);
    }
    return survey->tmpfs_count < MAX_TMPFS_MOUNTS;
}

static bool is_shared_memory(const struct survey *survey, const char *device, const char *path) {
    static const char *const unmounted[] = {"/memfd:", "/dev/zero", "/SYSV", "[anon_shmem:"};
    if (strncmp(device, "00:", 3) != 0) {
        return false;
    }
    bool found = false;
    for (size_t i = 0; i < sizeof unmounted / sizeof *unmounted; i++) {
        found |= strncmp(path, unmounted[i], strlen(unmounted[i])) == 0;
    }
    unsigned long minor = strtoul(device + 3, NULL, 16);
    for (size_t i = 0; i < survey->tmpfs_count; i++) {
        found |= minor == survey->tmpfs_minors[i];
    }
    return found;
}

/* A line of maps is "7f00-7f80 rw-s 00000000 00:18 5 /dev/shm/weights". */
static bool read_mapping(char *line, void *context) {
    struct survey *survey = context;
    if (is_shared_memory(survey, skip_fields(line, 3), skip_fields(line, 5))) {
        char *dash = NULL;
        uintptr_t low = strtoull(line, &dash, 16);
        survey->shared += estimate_all(survey, low, strtoull(dash + 1, NULL, 16), PAGE_OF_A_FILE);
    }
    return true;
}

/* ---- When to look ---- */

static void measure(struct mapped_pages *pages, size_t column, size_t mapped, bool with_shared) {
    struct survey survey = {
        .pagemap = syscall(SYS_openat, AT_FDCWD, "/proc/self/pagemap", O_RDONLY | O_CLOEXEC),
        .column = column,
        .stride = max_size(mapped / PROBES, 64 * KIB)};
    if (survey.pagemap < 0) {
        return;
    }
    pages->anonymous = estimate_all(&survey, 0, UINTPTR_MAX, PAGE_ANONYMOUS);
    if (with_shared) {
        os_read_lines("/proc/self/mountinfo", read_mount, &survey);
        os_read_lines("/proc/self/maps", read_mapping, &survey);
    }
    pages->shared = survey.shared;
    syscall(SYS_close, survey.pagemap);
}

static size_t distance(size_t a, size_t b) { return max_size(a, b) - min_size(a, b); }

void mapped_probe_update(struct mapped_probe *probe, size_t column, const struct sample *sample,
                         size_t mapped, struct mapped_pages *pages) {
    if (mapped == 0) {
        *probe = (struct mapped_probe){0};
        *pages = (struct mapped_pages){0};
        return;
    }
    size_t enough = max_size(MIB, mapped / 256);
    size_t unheld = UNTRACKED_ZERO + sample->rss - sample->shared - sample->file - sample->held;
    bool is_urgent = distance(mapped, probe->mapped) >= enough ||
                     unheld >= probe->highest_unheld + enough ||
                     sample->shared >= probe->highest_shared + enough;
    bool has_moved = distance(unheld, probe->unheld) >= enough ||
                     distance(sample->shared, probe->shared) >= enough;
    double start = os_now();
    if (!is_urgent && !(has_moved && start >= probe->next_time)) {
        return;
    }
    measure(pages, column, mapped, sample->shared >= MIB);
    *probe =
        (struct mapped_probe){.mapped = mapped,
                              .unheld = unheld,
                              .shared = sample->shared,
                              .highest_unheld = max_size(probe->highest_unheld, unheld),
                              .highest_shared = max_size(probe->highest_shared, sample->shared),
                              .next_time = start + PAUSE_PER_PROBE_TIME * (os_now() - start)};
}
