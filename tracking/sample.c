#include "tracking/sample.h"

#include "alloc/os/os.h"
#include "alloc/pool/pool.h"
#include "tracking/clock.h"

#include <errno.h>
#include <tensalloc/host.h>
#include <time.h>

/* A sample takes some tens of microseconds, so this keeps them under 1% of any run. */
static const double SAMPLE_SECONDS = 0.01;
/* A process that used less CPU time than this between two calls from a timer was idle. */
static const double BUSY_SECONDS = 0.02;
/* The trace's own window moves RSS by this much. */
static const size_t SMALLEST_CHANGE = 256 * KIB;

static bool read_status_line(char *line, void *context) {
    struct sample *sample = context;
    os_read_kibibytes(line, "VmRSS:", &sample->rss);
    os_read_kibibytes(line, "VmHWM:", &sample->peak_rss);
    os_read_kibibytes(line, "RssShmem:", &sample->shared);
    os_read_kibibytes(line, "RssFile:", &sample->file);
    return true;
}

/* The file stays open. A timer's thread that opened it for each sample could take the number that
 * the program has just closed, and expects from its next open. */
static void read_status(struct descriptor *status, struct sample *sample) {
    if (!descriptor_is_ours(status)) {
        int number = os_open_for_reading("/proc/self/status");
        if (number < 0 || !descriptor_adopt(status, number)) {
            return;
        }
    }
    os_read_lines_of(status->number, read_status_line, sample);
}

/* ---- What the allocators hold ----
 * A sample can be taken inside any thread's call, whatever locks its caller holds. So it asks only
 * the library's own allocators. It takes no reference to them either, because dropping the last one
 * would run the user's code. */

static struct sampled_allocator *sampled;
static int entries_of_jemalloc;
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

static size_t held_by_jemalloc(void) {
    ta_stats stats = {.struct_size = sizeof stats};
    if (entries_of_jemalloc > 0) {
        ta_get_stats(ta_jemalloc(), &stats);
    }
    return stats.live_bytes + stats.idle_bytes;
}

/* ---- Children ---- */

static void set_children(ta_profile *profile, enum children children) {
    profile->analysis.children = children;
    TRACE(profile, RECORD_CHILDREN, children);
}

static void look_for_children(ta_profile *profile, size_t own_peak, bool is_last) {
    struct child_watch *watch = &profile->sampler.children;
    if (profile->analysis.children != CHILDREN_NONE) {
        return;
    }
    if (profile->sampler.loading_depth > 0 && !is_last) {
        child_watch_excuse(watch);
    } else if (child_watch_finds_one(watch, own_peak, is_last)) {
        set_children(profile, CHILDREN_UNSEEN);
    }
}

void sample_note_fork(ta_profile *profile) {
    if (profile->analysis.children == CHILDREN_NONE && profile->sampler.loading_depth == 0) {
        set_children(profile, CHILDREN_UNSEEN);
    }
}

/* ---- Taking a sample ----
 * All of it is done under the lock, so that the kernel's figures go with the events around them. */

static _Atomic double last_time;

static size_t host_live(const ta_profile *profile) {
    const struct device *host = analysis_host(&profile->analysis);
    return host ? host->live : 0;
}

/* Its `rss` is 0 if there is no /proc. */
static struct sample look(ta_profile *profile, bool is_last) {
    atomic_store_explicit(&last_time, os_now(), memory_order_relaxed);
    struct sample sample = {.left_out = profile->sampler.left_out};
    read_status(&profile->sampler.status, &sample);
    sample.held =
        excess_over(held_by_jemalloc() + held_by_pools() + foreign_bytes, sample.left_out);
    look_for_children(profile, sample.peak_rss, is_last);
    return sample;
}

static void probe_mapped_buffers(ta_profile *profile, const struct sample *sample) {
    const struct device *host = analysis_host(&profile->analysis);
    struct mapped_pages *pages = &profile->analysis.coverage.mapped_pages;
    struct mapped_pages before = *pages;
    mapped_probe_update(&profile->sampler.mapped, profile->column, sample,
                        host ? host->sources[TA_SOURCE_MAPPED].held : 0, pages);
    if (pages->anonymous != before.anonymous || pages->shared != before.shared) {
        TRACE(profile, RECORD_MAPPED_PAGES, pages->anonymous, pages->shared);
    }
}

static void record(ta_profile *profile, struct sample sample) {
    struct sampler *sampler = &profile->sampler;
    if (sample.rss > 0) {
        probe_mapped_buffers(profile, &sample);
        clock_read(profile);
        analysis_sample(&profile->analysis, sample, sampler->repeats);
        TRACE(profile, RECORD_SAMPLE, sample.rss, sample.peak_rss, sample.shared, sample.file,
              sample.held, sample.left_out, sampler->repeats);
    }
    sampler->repeats = 0;
    sampler->host_live = host_live(profile);
}

static void take(ta_profile *profile, bool is_last) {
    assert(profiler_is_entered());
    if (profile->analysis.is_imported) {
        return;
    }
    int saved = errno;
    record(profile, look(profile, is_last));
    errno = saved;
}

void sample_peak(ta_profile *profile) {
    take(profile, false);
    /* The margin keeps a slow leak from taking a sample at each free. */
    const struct device *host = analysis_host(&profile->analysis);
    size_t peak = host ? host->peak : 0;
    profile->sampler.next_peak = peak + peak_margin(peak);
}

void sample_first(ta_profile *profile) {
    profile->sampler.status = NO_DESCRIPTOR;
    if (profile->analysis.is_imported) {
        return;
    }
    profile->sampler.children = child_watch_begin();
    set_children(profile, profile->flags & TA_PROFILE_IN_JOB ? CHILDREN_FOLLOWED : CHILDREN_NONE);
    sample_peak(profile);
}

void sample_last(ta_profile *profile) {
    take(profile, true);
    descriptor_close(&profile->sampler.status);
}

void sample_forget_parent(ta_profile *profile) { descriptor_close(&profile->sampler.status); }

void sample_unless_recent(void) {
    if (os_now() - atomic_load_explicit(&last_time, memory_order_relaxed) < SAMPLE_SECONDS) {
        return;
    }
    profiler_enter();
    FOR_EACH_ACTIVE(profile) { take(profile, false); }
    profiler_leave();
}

/* ---- At the program's request ---- */

static bool differs(size_t a, size_t b) {
    return max_size(a, b) - min_size(a, b) > SMALLEST_CHANGE;
}

static bool has_been_busy(struct sampler *sampler) {
    struct timespec used = {0};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    double seconds = (double)used.tv_sec + 1e-9 * (double)used.tv_nsec;
    bool is_busy = seconds - sampler->busy_time >= BUSY_SECONDS;
    sampler->busy_time = seconds;
    return is_busy;
}

/* Work that leaves the memory as it is shows that growth has stopped, so the next sample says how
 * much of it there was. Idle time shows nothing. */
static void take_if_changed(ta_profile *profile) {
    struct sampler *sampler = &profile->sampler;
    const struct sample *last = &profile->analysis.coverage.end;
    struct sample sample = look(profile, false);
    bool is_busy = has_been_busy(sampler);
    if (differs(sample.rss, last->rss) || differs(sample.shared, last->shared) ||
        differs(sample.file, last->file) || differs(host_live(profile), sampler->host_live)) {
        record(profile, sample);
    } else if (is_busy && sampler->loading_depth == 0) {
        sampler->repeats++;
    }
}

static void set_loading(ta_profile *profile, bool is_loading) {
    coverage_set_loading(&profile->analysis.coverage, is_loading);
    TRACE(profile, RECORD_LOADING, is_loading);
}

static void take_at(ta_profile *profile, ta_moment moment) {
    size_t *depth = &profile->sampler.loading_depth;
    if (moment == TA_MOMENT_LOADING_BEGINS) {
        if (*depth == 0) {
            set_loading(profile, true);
            take(profile, false);
        }
        ++*depth;
    } else if (moment == TA_MOMENT_LOADING_ENDS && *depth > 0) {
        if (*depth == 1) {
            take(profile, false);
            set_loading(profile, false);
        }
        --*depth;
    } else if (!profile->analysis.is_imported) {
        take_if_changed(profile);
    }
}

void ta_profile_sample(ta_moment moment) {
    if (!profile_now() || profiler_is_entered()) {
        return;
    }
    int saved = errno;
    profiler_enter();
    FOR_EACH_ACTIVE(profile) { take_at(profile, moment); }
    profiler_leave();
    errno = saved;
}
