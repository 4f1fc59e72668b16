#include "worker/peer.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

typedef int mallctl_function(const char *name, void *old, size_t *old_size, void *replacement,
                             size_t replacement_size);

/* glibc's struct mallinfo2, which its headers lack before 2.33. */
typedef struct {
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
} glibc_statistics;

enum { TCMALLOC_OWNED = 1 };

void *peer_open(const char *name) {
    void *library = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
    if (library) {
        return library;
    }
    /* The preload failed. Load it again only to get the loader's error message. */
    library = dlopen(name, RTLD_NOW);
    job_fail(STATUS_MISSING, "%s", library ? "the loader would not preload it" : dlerror());
}

void *peer_symbol(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    struct link_map *own = NULL;
    struct link_map *definer = NULL;
    Dl_info place;
    if (!symbol || dlinfo(library, RTLD_DI_LINKMAP, (void *)&own) != 0 ||
        !dladdr1(symbol, &place, (void **)&definer, RTLD_DL_LINKMAP)) {
        return NULL;
    }
    return definer == own ? symbol : NULL;
}

/* Returns the name of the query, or NULL if the library has none. */
static const char *query_count(void *library, size_t *bytes) {
    mallctl_function *mallctl = peer_symbol(library, "mallctl");
    size_t size = sizeof *bytes;
    if (mallctl && mallctl("thread.allocated", bytes, &size, NULL, 0) == 0) {
        return "mallctl thread.allocated";
    }
    glibc_statistics (*mallinfo2)(void) = peer_symbol(library, "mallinfo2");
    if (mallinfo2 && peer_symbol(library, "gnu_get_libc_version")) {
        glibc_statistics statistics = mallinfo2();
        *bytes = statistics.uordblks + statistics.hblkhd;
        return "mallinfo2";
    }
    return NULL;
}

size_t peer_counted_bytes(void *library) {
    size_t bytes = 0;
    query_count(library, &bytes);
    return bytes;
}

bool peer_served(void *library, void *buffer, size_t counted_before, identity *found) {
    size_t counted = 0;
    const char *proof = query_count(library, &counted);
    bool served = !proof || counted > counted_before;
    bool (*in_mimalloc)(const void *) = peer_symbol(library, "mi_is_in_heap_region");
    int (*ownership)(const void *) = peer_symbol(library, "MallocExtension_GetOwnership");
    if (in_mimalloc) {
        proof = "mi_is_in_heap_region";
        served = in_mimalloc(buffer);
    } else if (ownership) {
        proof = "MallocExtension_GetOwnership";
        served = ownership(buffer) == TCMALLOC_OWNED;
    }
    snprintf(found->proof, sizeof found->proof, "%s", proof ? proof : "its symbols only");
    return served;
}

void peer_version(void *library, identity *found) {
    int (*mi_version)(void) = peer_symbol(library, "mi_version");
    mallctl_function *mallctl = peer_symbol(library, "mallctl");
    const char *(*tc_version)(int *, int *, const char **) = peer_symbol(library, "tc_version");
    const char *(*glibc_version)(void) = peer_symbol(library, "gnu_get_libc_version");
    const char *text = "";
    if (mi_version) {
        /* The number has had one digit or two for the minor and the patch, so it is shown as is. */
        snprintf(found->version, sizeof found->version, "%d", mi_version());
        return;
    }
    if (mallctl) {
        size_t size = sizeof(void *);
        mallctl("version", (void *)&text, &size, NULL, 0);
    } else if (tc_version) {
        text = tc_version(NULL, NULL, NULL);
    } else if (glibc_version) {
        text = glibc_version();
    }
    /* jemalloc appends its commit. */
    snprintf(found->version, sizeof found->version, "%.*s", (int)strcspn(text, "-"), text);
}

bool peer_release_idle(void *library) {
    void (*mi_collect)(bool) = peer_symbol(library, "mi_collect");
    mallctl_function *mallctl = peer_symbol(library, "mallctl");
    void (*release)(void) = peer_symbol(library, "MallocExtension_ReleaseFreeMemory");
    int (*malloc_trim)(size_t) = peer_symbol(library, "malloc_trim");
    if (mi_collect) {
        mi_collect(true);
    } else if (mallctl) {
        mallctl("thread.tcache.flush", NULL, NULL, NULL, 0);
        mallctl("arena.4096.purge", NULL, NULL, NULL, 0); /* MALLCTL_ARENAS_ALL */
    } else if (release) {
        release();
    } else if (malloc_trim) {
        malloc_trim(0);
    }
    return mi_collect || mallctl || release || malloc_trim;
}
