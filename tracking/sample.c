/* What the kernel says of the process, so that memory which passes no allocator of ours shows. */
#include "alloc/os/os.h"
#include "alloc/pool/pool.h"
#include "tracking/profiler.h"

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

/* A sample interrupts any thread's call, whatever locks its caller holds. So it asks only the
 * library's own allocators, and takes no reference, which could turn out to be the last. */

static atomic_int wrappers_over_jemalloc;

void sample_cover(ta_allocator *wrapper, int change) {
    ta_allocator *layer = wrapper;
    while (layer->upstream && !pool_behind(layer, 0)) {
        layer = layer->upstream;
    }
    if (layer == ta_jemalloc()) {
        wrappers_over_jemalloc += change;
    } else if (pool_behind(layer, 0) && layer->kind == TA_MEMORY_HOST) {
        struct pool *pool;
        for (size_t i = 0; (pool = pool_behind(layer, i)); i++) {
            pool->profiled_wrappers += change;
        }
    }
}

static size_t held_by_pools(void) {
    ta_stats stats = {.struct_size = sizeof stats};
    if (wrappers_over_jemalloc > 0) {
        ta_get_stats(ta_jemalloc(), &stats);
    }
    return stats.live_bytes + stats.idle_bytes + registry_profiled_bytes();
}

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
    sample.held = held_by_pools();
    lock_acquire(&profiler_lock);
    ta_profile *profile = profile_now();
    if (profile) {
        analysis_sample(&profile->analysis, sample);
        TRACE(profile, RECORD_SAMPLE, sample.rss, sample.peak_rss, sample.shared, sample.file,
              sample.held);
    }
    lock_release(&profiler_lock);
}
