#include "control/subject.h"

#include "support.h"

#include <gnu/lib-names.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TUNED_JEMALLOC "MALLOC_CONF=dirty_decay_ms:-1,muzzy_decay_ms:-1,thp:always"

static const struct {
    const char *name;
    role role;
    heap_kind heap;
    const char *soname;
    const char *setting;
} built_in[] = {
    {"tensalloc", ROLE_HOST, HEAP_HOST, NULL, NULL},
    {"tensalloc-adapter", ROLE_ADAPTER, HEAP_ADAPTER, NULL, NULL},
    {"tensalloc-tracked", ROLE_TRACKED, HEAP_TRACKED, NULL, NULL},
    {"tensalloc-dense", ROLE_DENSE, HEAP_HOST, NULL, "TENSALLOC_HUGE_PAGES=dense"},
    {"tensalloc-jemalloc", ROLE_BASE, HEAP_BASE, NULL, NULL},
    {"glibc", ROLE_PEER, HEAP_LIBRARY, LIBC_SO, NULL},
    {"jemalloc", ROLE_PEER, HEAP_LIBRARY, "libjemalloc.so.2", NULL},
    {"jemalloc-tuned", ROLE_PEER, HEAP_LIBRARY, "libjemalloc.so.2", TUNED_JEMALLOC},
    {"tcmalloc", ROLE_PEER, HEAP_LIBRARY, "libtcmalloc_minimal.so.4", NULL},
    {"mimalloc", ROLE_PEER, HEAP_LIBRARY, "libmimalloc.so.3", NULL},
    {"tensalloc", ROLE_HOST, HEAP_CUDA, NULL, NULL},
    {"cuda-malloc", ROLE_PEER, HEAP_CUDA_MALLOC, NULL, NULL},
    {"cuda-pool", ROLE_PEER, HEAP_CUDA_POOL, NULL, NULL},
};

/* An active conda environment is not on the loader's path. */
static char *locate(const char *soname) {
    const char *prefix = getenv("CONDA_PREFIX");
    if (prefix && *prefix) {
        char *path = formatted("%s/lib/%s", prefix, soname);
        if (access(path, R_OK) == 0) {
            return path;
        }
        free(path);
    }
    return formatted("%s", soname);
}

/* The index of the subject with this name, or `subjects->count` if there is none. */
static size_t index_of(const subject_list *subjects, const char *name, size_t length) {
    size_t i = 0;
    while (i < subjects->count && (strlen(subjects->items[i].name) != length ||
                                   strncmp(subjects->items[i].name, name, length) != 0)) {
        i++;
    }
    return i;
}

static void add_peer(subject_list *subjects, const char *argument) {
    size_t length = strcspn(argument, "=");
    if (length == 0 || argument[length] == '\0' || argument[length + 1] == '\0') {
        die("--peer takes NAME=PATH, not '%s'", argument);
    }
    if (memchr(argument, ',', length)) {
        die("--peer %s: a name cannot hold a comma", argument);
    }
    const char *path = argument + length + 1;
    if (strpbrk(basename(path), " :") || strlen(path) >= PATH_MAX - 2) {
        die("--peer %s: the loader cannot preload a file name with a space or a colon, or a path "
            "over %d bytes",
            argument, PATH_MAX - 3);
    }
    size_t index = index_of(subjects, argument, length);
    subject *peer = &subjects->items[index];
    if (index == subjects->count) {
        *peer = (subject){.name = formatted("%.*s", (int)length, argument),
                          .role = ROLE_PEER,
                          .heap = HEAP_LIBRARY};
        subjects->count++;
    } else if (peer->role != ROLE_PEER || strcmp(peer->name, "glibc") == 0) {
        die("--peer %s: the name '%s' is taken", argument, peer->name);
    }
    free(peer->library);
    /* The loader would not look for a bare name in the current folder. */
    bool local = !strchr(path, '/') && access(path, F_OK) == 0;
    peer->library = formatted("%s%s", local ? "./" : "", path);
}

static void subject_free(subject *item) {
    free(item->name);
    free(item->library);
}

static void keep_only(subject_list *subjects, const char *names) {
    bool *wanted = zeroed_array(subjects->count, sizeof *wanted);
    do {
        size_t length = strcspn(names, ",");
        size_t index = index_of(subjects, names, length);
        if (index == subjects->count) {
            die("unknown allocator '%.*s'; --list names them", (int)length, names);
        }
        wanted[index] = true;
        names += length;
    } while (*names++ == ',');

    size_t kept = 0;
    for (size_t i = 0; i < subjects->count; i++) {
        if (wanted[i]) {
            subjects->items[kept++] = subjects->items[i];
        } else {
            subject_free(&subjects->items[i]);
        }
    }
    subjects->count = kept;
    free(wanted);
}

subject_list subjects_choose(const options *given) {
    subject_list subjects = {zeroed_array(COUNT_OF(built_in) + given->peer_count, sizeof(subject)),
                             0};
    for (size_t i = 0; i < COUNT_OF(built_in); i++) {
        if ((built_in[i].heap >= HEAP_CUDA) != given->gpu) {
            continue;
        }
        subjects.items[subjects.count++] = (subject){
            .name = formatted("%s", built_in[i].name),
            .role = built_in[i].role,
            .heap = built_in[i].heap,
            .library = built_in[i].soname ? locate(built_in[i].soname) : NULL,
            .setting = built_in[i].setting,
        };
    }
    for (size_t i = 0; i < given->peer_count; i++) {
        add_peer(&subjects, given->peers[i]);
    }
    if (given->allocators) {
        keep_only(&subjects, given->allocators);
    }
    return subjects;
}

void subjects_free(subject_list *subjects) {
    for (size_t i = 0; i < subjects->count; i++) {
        subject_free(&subjects->items[i]);
    }
    free(subjects->items);
}
