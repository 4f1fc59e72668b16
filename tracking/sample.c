#include "tracking/sample.h"

#include "alloc/os/os.h"
#include "alloc/pool/pool.h"

#include <tensalloc/host.h>

/* A sample takes some tens of microseconds, so this keeps them under 1% of any run. */
static const double SAMPLE_SECONDS = 0.01;

static bool read_status_line(char *line, void *context) {
    struct sample *sample = context;
    os_read_kibibytes(line, "VmRSS:", &sample->rss);
    os_read_kibibytes(line, "VmHWM:", &sample->peak_rss);
    os_read_kibibytes(line, "RssShmem:", &sample->shared);
    os_read_kibibytes(line, "RssFile:", &sample->file);
    return true;
}

/* ---- What the allocators hold ----
 * A sample can be taken inside any thread's call, whatever locks its caller holds. So it asks only
 * the library's own allocators. It takes no reference to them either, because dropping the last one
 * would run the user's code. */

static struct sampled_allocator *sampled;
static atomic_int entries_of_jemalloc;
static size_t foreign_bytes;

void sample_change_foreign_bytes(size_t change) {
    assert(profiler_is_entered());
    foreign_bytes += change;
}

void sample_add_allocator(struct sampled_allocator *entry, ta_allocator *allocator) {
    assert(profiler_is_entered());
    ta_allocator *layer = allocator;
    while (layer->upstream && !pool_behind(layer, 0)) {
        layer = layer->upstream;
    }
    *entry = (struct sampled_allocator){0};
    if (layer == ta_jemalloc() || (pool_behind(layer, 0) && layer->kind == TA_MEMORY_HOST)) {
        *entry = (struct sampled_allocator){sampled, layer};
        sampled = entry;
        entries_of_jemalloc += layer == ta_jemalloc();
    }
}

void sample_remove_allocator(struct sampled_allocator *entry) {
    assert(profiler_is_entered());
    if (!entry->layer) {
        return;
    }
    struct sampled_allocator **link = &sampled;
    while (*link != entry) {
        link = &(*link)->next;
    }
    *link = entry->next;
    entries_of_jemalloc -= entry->layer == ta_jemalloc();
}

/* Several wrappers may be over one pool, which must count once. */
static bool is_first_of_its_layer(const struct sampled_allocator *entry) {
    const struct sampled_allocator *first = sampled;
    while (first->layer != entry->layer) {
        first = first->next;
    }
    return first == entry;
}

/* The profiler's lock keeps the listed pools from being destroyed meanwhile. */
static size_t held_by_pools(void) {
    assert(profiler_is_entered());
    size_t bytes = 0;
    for (const struct sampled_allocator *entry = sampled; entry; entry = entry->next) {
        if (is_first_of_its_layer(entry)) {
            struct pool *pool = NULL;
            for (size_t i = 0; (pool = pool_behind(entry->layer, i)); i++) {
                bytes += pool_held_bytes(pool);
            }
        }
    }
    return bytes;
}

/* This is slow and jemalloc is never destroyed, so it is done without the profiler's lock. */
static size_t held_by_jemalloc(void) {
    ta_stats stats = {.struct_size = sizeof stats};
    if (entries_of_jemalloc > 0) {
        ta_get_stats(ta_jemalloc(), &stats);
    }
    return stats.live_bytes + stats.idle_bytes;
}

/* ---- Taking a sample ---- */

void sample_process(bool always) {
    static _Atomic double last_time;
    double time = os_now();
    if (!always && time - atomic_load_explicit(&last_time, memory_order_relaxed) < SAMPLE_SECONDS) {
        return;
    }
    atomic_store_explicit(&last_time, time, memory_order_relaxed);
    struct sample sample = {0};
    os_read_lines("/proc/self/status", read_status_line, &sample);
    if (sample.rss == 0) {
        return;
    }
    sample.held = held_by_jemalloc();
    profiler_enter();
    ta_profile *profile = profile_now();
    if (profile) {
        sample.held += held_by_pools() + foreign_bytes;
        analysis_sample(&profile->analysis, sample);
        TRACE(profile, RECORD_SAMPLE, sample.rss, sample.peak_rss, sample.shared, sample.file,
              sample.held);
    }
    profiler_leave();
}
