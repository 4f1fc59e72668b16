#include "job.h"

#include "library.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WORTH_RECORDING = 1 << 20, LONGEST_FILE_NAME = 64 };

/* The folder is empty if there is no job, or no more to record. */
static char folder[PATH_MAX - LONGEST_FILE_NAME];
static bool follows_children;
static bool is_forked;
/* Taken early, since the parent may be gone by the time the recording begins. */
static pid_t parent;
static int own_rank;
static uint64_t trace_limit;

static atomic_bool is_waiting;
static atomic_size_t own_bytes;

/* Only threads inside the gate take it, so it is never held at a fork. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ta_profile *profile;
static bool is_inherited; /* the profile is the parent's, and writes nothing here */
static char trace_path[PATH_MAX];
static char command_path[PATH_MAX];

/* ---- The files ---- */

static void name_files(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long long time = now.tv_sec * 1000000000LL + now.tv_nsec;
    int self = getpid();
    (void)snprintf(trace_path, PATH_MAX, "%s/%d-%d-%lld.trace", folder, self, parent, time);
    (void)snprintf(command_path, PATH_MAX, "%s/%d-%d-%lld.command", folder, self, parent, time);
}

static void write_command(void) {
    int copy = open(command_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (copy < 0) {
        return;
    }
    int original = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    if (original >= 0) {
        char bytes[1024];
        ssize_t count = 0;
        do {
            /* NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): /proc never blocks */
            count = read(original, bytes, sizeof bytes);
        } while (count > 0 && write(copy, bytes, (size_t)count) == count);
        close(original);
    }
    close(copy);
}

/* As in _ranks.py, the innermost launcher comes first. -1 for a process that is alone. */
static int read_rank(void) {
    static const char *const launchers[][2] = {{"RANK", "WORLD_SIZE"},
                                               {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                               {"PMI_RANK", "PMI_SIZE"},
                                               {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
        const char *rank = secure_getenv(launchers[i][0]);
        const char *size = secure_getenv(launchers[i][1]);
        if (rank && size && strtol(size, NULL, 10) > 1) {
            long number = strtol(rank, NULL, 10);
            return number >= 0 && number <= INT_MAX ? (int)number : -1;
        }
    }
    return -1;
}

/* ---- The profile. These need the lock. ---- */

static void begin_profile(void) {
    name_files();
    write_command();
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = trace_path;
    options.trace_limit = trace_limit;
    options.rank = own_rank;
    options.flags = TA_PROFILE_IN_JOB | (is_forked ? TA_PROFILE_ONLY_NEW : 0);
    profile = ta.profile_begin(&options);
    if (!profile) {
        unlink(trace_path);
        unlink(command_path);
    }
}

static void end_profile(void) {
    ta.profile_free(profile);
    profile = NULL;
    is_inherited = false;
}

/* ---- When to record ---- */

bool job_is_root(void) {
    const char *supervisor = secure_getenv("TENSALLOC_JOB_SUPERVISOR");
    return supervisor && strtol(supervisor, NULL, 10) == getppid();
}

void job_start(void) {
    const char *chosen = secure_getenv("TENSALLOC_JOB_FOLDER");
    if (!chosen || !chosen[0] || strlen(chosen) >= sizeof folder) {
        return;
    }
    const char *children = secure_getenv("TENSALLOC_JOB_CHILDREN");
    const char *limit = secure_getenv("TENSALLOC_JOB_TRACE_LIMIT");
    pthread_mutex_lock(&lock);
    memcpy(folder, chosen, strlen(chosen) + 1);
    follows_children = children && strcmp(children, "1") == 0;
    parent = getppid();
    own_rank = read_rank();
    trace_limit = limit ? strtoull(limit, NULL, 10) : 0;
    if (job_is_root()) {
        begin_profile();
    } else {
        is_waiting = follows_children;
    }
    pthread_mutex_unlock(&lock);
}

bool job_is_waiting(void) { return atomic_load_explicit(&is_waiting, memory_order_acquire); }

void job_before_request(size_t size) {
    pthread_mutex_lock(&lock);
    if (is_inherited) {
        end_profile();
    }
    if (is_waiting && follows_children &&
        (size >= WORTH_RECORDING || own_bytes + size >= WORTH_RECORDING)) {
        begin_profile();
        is_waiting = false;
    } else if (!follows_children) {
        is_waiting = false;
    }
    pthread_mutex_unlock(&lock);
}

void job_count_allocation(size_t size) { own_bytes += size; }

/* A forked child can free more than it has allocated. */
void job_count_free(size_t size) {
    size_t before = own_bytes;
    while (!atomic_compare_exchange_weak(&own_bytes, &before, before > size ? before - size : 0)) {
    }
}

static bool stop(bool keeps_files) {
    pthread_mutex_lock(&lock);
    bool deletes = profile && !is_inherited && !keeps_files;
    folder[0] = '\0';
    is_waiting = false;
    if (profile) {
        end_profile();
    }
    if (deletes) {
        unlink(trace_path);
        unlink(command_path);
    }
    pthread_mutex_unlock(&lock);
    return deletes;
}

void job_finish(void) { stop(true); }

bool job_discard(void) { return stop(false); }

/* The parent's profile is dropped at the first request. Most children run another program before
 * they make one, and freeing here could deadlock in a next allocator that has no fork handlers. */
void job_after_fork_in_child(void) {
    if (folder[0]) {
        is_forked = true;
        is_inherited = profile != NULL;
        parent = getppid();
        own_bytes = 0;
        is_waiting = follows_children || is_inherited;
    }
}
