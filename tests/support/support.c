#include "tests/support/support.h"

#include "alloc/os/cgroup.h"
#include "alloc/os/checker.h"
#include "alloc/os/os.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 20 };

void check_failed(const char *condition, const char *file, int line) {
    (void)fprintf(stderr, "%s:%d: failed: %s (last error: %s)\n", file, line, condition,
                  ta_error_message());
    abort();
}

/* In place of the library's, so that the suites see the same pool in every build. */
enum checker checker_present(void) { return CHECKER_NONE; }

/* Nor does a limit on the container that they run in change what a pool keeps. */
__attribute__((constructor)) static void hide_cgroups(void) { cgroup_filesystem = "/dev/null"; }

size_t rounds(size_t quick, size_t thorough) {
    const char *setting = getenv("TENSALLOC_LONG");
    return setting && strcmp(setting, "1") == 0 ? thorough : quick;
}

size_t fault_stride(size_t when_slow) {
    return SANITIZED || getenv("TENSALLOC_EMULATED") ? rounds(when_slow, 1) : 1;
}

uint64_t next_random(uint64_t *state) {
    uint64_t mixed = hash_address(++*state);
    mixed = hash_address(mixed ^ mixed >> 31);
    return mixed ^ mixed >> 29;
}

size_t random_size(uint64_t *state, size_t largest) {
    size_t range = largest >> (next_random(state) % highest_bit(largest));
    return 1 + next_random(state) % range;
}

static unsigned char stamp_at(const void *buffer, size_t offset) {
    return (unsigned char)(hash_address((uintptr_t)buffer * 3 + offset) >> 56 | 1);
}

void stamp(void *buffer, size_t size) {
    for (size_t offset = 0; offset < size; offset += 4 * KIB) {
        ((unsigned char *)buffer)[offset] = stamp_at(buffer, offset);
    }
    ((unsigned char *)buffer)[size - 1] = stamp_at(buffer, size - 1);
}

bool is_stamped(const void *buffer, size_t size) {
    const unsigned char *bytes = buffer;
    for (size_t offset = 0; offset < size; offset += 4 * KIB) {
        if (bytes[offset] != stamp_at(buffer, offset)) {
            return false;
        }
    }
    return bytes[size - 1] == stamp_at(buffer, size - 1);
}

void *alloc_stamped(ta_allocator *allocator, size_t size) {
    void *buffer = ta_alloc(allocator, size, 0);
    CHECK(buffer);
    stamp(buffer, size);
    return buffer;
}

void free_stamped(ta_allocator *allocator, void *buffer, size_t size) {
    CHECK(is_stamped(buffer, size));
    ta_free(allocator, buffer);
}

struct job {
    pthread_t thread;
    void (*body)(size_t, void *);
    size_t index;
    void *shared;
};

static void *run_job(void *argument) {
    struct job *job = argument;
    job->body(job->index, job->shared);
    return NULL;
}

void run_threads(size_t count, void (*body)(size_t, void *), void *shared) {
    struct job *jobs = calloc(count, sizeof *jobs);
    CHECK(jobs);
    for (size_t i = 0; i < count; i++) {
        jobs[i] = (struct job){.body = body, .index = i, .shared = shared};
        CHECK(pthread_create(&jobs[i].thread, NULL, run_job, &jobs[i]) == 0);
    }
    for (size_t i = 0; i < count; i++) {
        pthread_join(jobs[i].thread, NULL);
    }
    free(jobs);
}

bool survives_in_child(void (*body)(void *), void *argument) {
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        body(argument);
        _exit(0);
    }
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

bool eventually(bool (*condition)(void *), void *argument) {
    for (double deadline = os_now() + PATIENCE_SECONDS; os_now() < deadline; os_sleep(0.005)) {
        if (condition(argument)) {
            return true;
        }
    }
    return false;
}

void refuse_system_call(unsigned number) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(filter), filter}) ==
          0);
}

void limit_address_space(size_t bytes) {
    size_t limit = proc_field("/proc/self/status", "VmSize") * KIB + bytes;
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) == 0);
    /* An emulator may accept the call and set nothing, and the test would then prove nothing. */
    struct rlimit in_force;
    CHECK(getrlimit(RLIMIT_AS, &in_force) == 0 && in_force.rlim_cur == limit);
}

ta_stats stats_of(ta_allocator *allocator) {
    ta_stats stats = {.struct_size = sizeof stats};
    CHECK(ta_get_stats(allocator, &stats) == TA_OK);
    return stats;
}

size_t proc_field(const char *path, const char *field) {
    FILE *file = fopen(path, "r");
    CHECK(file);
    char line[256];
    size_t length = strlen(field);
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, field, length) == 0 && line[length] == ':') {
            (void)fclose(file);
            return strtoull(line + length + 1, NULL, 10);
        }
    }
    check_failed(field, path, 0);
}

size_t resident_bytes(void) { return proc_field("/proc/self/smaps_rollup", "Anonymous") * KIB; }

size_t page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (size_t)usage.ru_minflt;
}
