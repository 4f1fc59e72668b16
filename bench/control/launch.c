#include "control/launch.h"

#include "support.h"
#include "worker/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* Whether the variable would replace or tune an allocator without the report showing it. */
static bool pollutes(const char *variable) {
    static const char *const prefixes[] = {"LD_PRELOAD=",     "GLIBC_TUNABLES=", "MALLOC_",
                                           "JE_MALLOC_CONF=", "TCMALLOC_",       "MIMALLOC_"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        /* mimalloc reads its variables in either case. */
        if (strncasecmp(variable, prefixes[i], strlen(prefixes[i])) == 0) {
            return true;
        }
    }
    return false;
}

static void clean_environment(void) {
    char **kept = environ;
    for (char **variable = environ; *variable; variable++) {
        if (!pollutes(*variable)) {
            *kept++ = *variable;
        }
    }
    *kept = NULL;
}

/* LD_PRELOAD splits at spaces and colons, so a folder with one is reached by a descriptor. */
static void preload(const char *library, job *request) {
    const char *file = basename(library);
    int folder = -1;
    if (strpbrk(library, " :")) {
        char *path = formatted("%.*s", (int)(file - library), library);
        folder = open(path, O_PATH | O_DIRECTORY);
        free(path);
    }
    if (folder >= 0) {
        snprintf(request->library, sizeof request->library, "/proc/self/fd/%d/%s", folder, file);
    } else {
        snprintf(request->library, sizeof request->library, "%s", library);
    }
    if (strcmp(library, LIBC_SO) != 0) {
        setenv("LD_PRELOAD", request->library, 1);
    }
}

/* These are set before the worker starts, because an allocator may look at them only once. */
static void restrict_memory(const bench_case *what, size_t address_limit) {
    if (what && what->workload->without_huge_pages) {
        prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    }
    struct rlimit limit;
    if (address_limit > 0 && getrlimit(RLIMIT_AS, &limit) == 0) {
        limit.rlim_cur = address_limit;
        setrlimit(RLIMIT_AS, &limit);
    }
}

/* In the forked child, which has one thread and may therefore allocate. */
__attribute__((noreturn)) static void become_worker(const subject *who, job *request, int job_file,
                                                    int log_file) {
    dup2(log_file, STDOUT_FILENO);
    dup2(log_file, STDERR_FILENO);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    clean_environment();
    if (who->library) {
        preload(who->library, request);
    }
    if (who->setting) {
        putenv(formatted("%s", who->setting));
    }
    putenv(formatted("%s=%d", JOB_VARIABLE, job_file));
    execl("/proc/self/exe", "tensalloc-bench", (char *)NULL);
    perror("cannot run /proc/self/exe");
    _exit(EXIT_FAILURE);
}

/* Says how the worker ended, and the first line that it printed. */
static void explain_crash(answer *result, int wait_status, int log_file) {
    char said[160] = "";
    if (pread(log_file, said, sizeof said - 1, 0) > 0) {
        said[strcspn(said, "\n")] = '\0';
    }
    char how[64];
    if (!WIFSIGNALED(wait_status)) {
        snprintf(how, sizeof how, "exit status %d", WEXITSTATUS(wait_status));
    } else if (WTERMSIG(wait_status) == SIGALRM) {
        snprintf(how, sizeof how, "no result in %d s", WORKER_TIME_LIMIT_SECONDS);
    } else {
        snprintf(how, sizeof how, "%s%s", strsignal(WTERMSIG(wait_status)),
                 WTERMSIG(wait_status) == SIGKILL ? ", perhaps for lack of memory" : "");
    }
    result->status = STATUS_CRASHED;
    snprintf(result->detail, sizeof result->detail, "%s%s%s", how, *said ? ": " : "", said);
}

static int memory_file(size_t size) {
    int file = memfd_create("tensalloc-bench", 0);
    if (file < 0 || ftruncate(file, (off_t)size) != 0) {
        die("cannot make a memory file: %s", strerror(errno));
    }
    return file;
}

answer launch(const subject *who, const bench_case *what, size_t address_limit) {
    size_t events_size = what ? what->trace.event_count * sizeof(trace_event) : 0;
    size_t job_size = sizeof(job) + events_size;
    int job_file = memory_file(job_size);
    int log_file = memory_file(0);
    job *request = mmap(NULL, job_size, PROT_READ | PROT_WRITE, MAP_SHARED, job_file, 0);
    if (request == MAP_FAILED) {
        die("cannot map a job: %s", strerror(errno));
    }
    request->heap = who->heap;
    request->workload = what ? workload_number(what->workload) : JOB_IDENTIFY_ONLY;
    request->parameter = what ? what->parameter : 0;
    request->steps = what ? what->steps : 0;
    request->answer.status = STATUS_CRASHED; /* until the worker says otherwise */
    if (events_size > 0) {
        request->trace = what->trace;
        memcpy(request->events, what->trace.events, events_size);
    }

    /* If SIGCHLD was inherited as ignored, waitpid could not get the worker's status. */
    signal(SIGCHLD, SIG_DFL);
    pid_t worker = fork();
    if (worker == 0) {
        restrict_memory(what, address_limit);
        become_worker(who, request, job_file, log_file);
    }
    int wait_status = 0;
    if (worker < 0 || waitpid(worker, &wait_status, 0) < 0) {
        die("cannot run a worker: %s", strerror(errno));
    }
    answer result = request->answer;
    if (wait_status != 0 || result.status == STATUS_CRASHED) {
        explain_crash(&result, wait_status, log_file);
    }
    munmap(request, job_size);
    close(log_file);
    close(job_file);
    return result;
}
