/* Requests at awkward moments: start-up, exit, fork, signals and the ends of threads. */
#include "check.h"
#include "early.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

/* ---- Start-up and exit ---- */

static void before_constructors(void) {
    CHECK(!is_in_pool(early_buffers[0]) && !is_in_pool(early_buffers[1]));
    free(early_buffers[0]);
    void *ptr = realloc(early_buffers[1], MIB);
    CHECK(is_placed(ptr) && is_filled(ptr, LARGE));
    free(ptr);
}

static void allocate_late_buffer(void) {
    late_buffer = malloc(LARGE);
    fill(late_buffer, LARGE);
}

static void during_exit(void) { CHECK(atexit(allocate_late_buffer) == 0); }

/* ---- Load: threads that resize and free each other's buffers ---- */

enum { THREADS = 3, SLOTS = 32 };

static _Atomic(size_t *) slots[SLOTS];
static atomic_bool is_stopping;
static pthread_t threads[THREADS];

/* A buffer's first and last words are its length in words. */
static void replace_one(unsigned *seed) {
    size_t *words = atomic_exchange(&slots[rand_r(seed) % SLOTS], NULL);
    size_t old = words ? words[0] : 0;
    CHECK(!words || words[old - 1] == old);
    size_t count = 2 + (size_t)rand_r(seed) % ((size_t)1024 << rand_r(seed) % 9);
    words = realloc(words, count * sizeof *words);
    CHECK(words && (old == 0 || (words[0] == old && (count < old || words[old - 1] == old))));
    words[0] = words[count - 1] = count;
    free(atomic_exchange(&slots[rand_r(seed) % SLOTS], words));
}

static void replace_many(void) {
    unsigned seed = (unsigned)syscall(SYS_gettid);
    for (int i = 0; i < 200; i++) {
        replace_one(&seed);
    }
}

static void *keep_replacing(void *unused) {
    while (!is_stopping) {
        replace_many();
        sched_yield();
    }
    return unused;
}

static void start_load(void) {
    for (size_t i = 0; i < THREADS; i++) {
        CHECK(pthread_create(&threads[i], NULL, keep_replacing, NULL) == 0);
    }
}

static void stop_load(void) {
    is_stopping = true;
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    for (size_t i = 0; i < SLOTS; i++) {
        free(slots[i]);
    }
    free(malloc(LARGE));
    CHECK(pool_stats().live_bytes == 0);
}

static void expect_success(pid_t child) {
    int status = -1;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static int rounds(int quick) { return getenv("TENSALLOC_LONG") ? 50 * quick : quick; }

static void exit_under_load(void) {
    start_load();
    replace_many();
}

/* ---- Children ---- */

static void *fork_repeatedly(void *unused) {
    for (int i = 0; i < rounds(20); i++) {
        pid_t child = fork();
        if (child == 0) {
            replace_many();
            _exit(is_placed(malloc(LARGE)) ? 0 : 1);
        }
        expect_success(child);
    }
    return unused;
}

static void fork_under_load(void) {
    start_load();
    pthread_t other;
    CHECK(pthread_create(&other, NULL, fork_repeatedly, NULL) == 0);
    fork_repeatedly(NULL);
    pthread_join(other, NULL);
    stop_load();
}

static void *replace_in_thread(void *unused) {
    replace_many();
    return unused;
}

static pid_t first_process;

/* As OpenBLAS does, a handler may wait for a thread that frees and allocates. */
static void allocate_and_wait(void) {
    replace_many();
    pthread_t thread;
    if (getpid() == first_process) {
        CHECK(pthread_create(&thread, NULL, replace_in_thread, NULL) == 0);
        pthread_join(thread, NULL);
    }
}

static void fork_handlers_allocate(void) {
    first_process = getpid();
    during_fork = allocate_and_wait;
    start_load();
    fork_repeatedly(NULL);
    stop_load();
}

static void spawn_under_load(void) {
    char *arguments[] = {"sh", "-c", "exit 0", NULL};
    start_load();
    for (int i = 0; i < rounds(5); i++) {
        pid_t child = 0;
        CHECK(posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, environ) == 0);
        expect_success(child);
        child = vfork();
        if (child == 0) {
            free(malloc(LARGE)); /* NOLINT(clang-analyzer-unix.Vfork): shells do this */
            execv("/bin/sh", arguments);
            _exit(1);
        }
        expect_success(child);
    }
    stop_load();
}

/* Sandboxes make their children so, and no fork handler runs. */
static pid_t clone_process(void) { return (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0); }

static void fill_pages_of_trace(void) {
    for (int i = 0; i < 50; i++) {
        replace_many();
    }
}

static void cloned_child_exits(void) {
    replace_many();
    pid_t child = clone_process();
    if (child == 0) {
        exit(0);
    }
    expect_success(child);
    fill_pages_of_trace();
}

static void cloned_child_outlives_parent(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    replace_many();
    if (clone_process() == 0) {
        close(ends[1]);
        CHECK(read(ends[0], &(char){0}, 1) == 0);
        fill_pages_of_trace();
        fork_repeatedly(NULL);
        puts("survived");
    }
}

/* ---- Signals. No malloc allows the second case, so it is run only with the front. ---- */

static volatile sig_atomic_t signals;

static void allocate_until_signalled(void (*handler)(int), int count) {
    /* glibc's malloc sets itself up in these, and not while it can be interrupted. */
    void *kept = malloc(LARGE);
    free(malloc(LARGE));
    free(malloc(SMALL));
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler}, NULL) == 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    while (signals < count) {
        free(malloc(LARGE));
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    free(kept);
}

/* NOLINTBEGIN(bugprone-signal-handler): programs do these things, and get away with them */
static void exit_at_once(int number) { exit(number == SIGALRM ? 0 : 1); }

static void allocate_in_handler(int number) {
    static void *kept;
    free(kept);
    kept = malloc(LARGE);
    CHECK(kept && number == SIGALRM);
    signals++;
}
/* NOLINTEND(bugprone-signal-handler) */

static void exit_in_signal_handler(void) {
    for (int i = 0; i < rounds(10); i++) {
        pid_t child = fork();
        if (child == 0) {
            allocate_until_signalled(exit_at_once, 1);
        }
        expect_success(child);
    }
}

static void malloc_in_signal_handler(void) {
    allocate_until_signalled(allocate_in_handler, rounds(500));
    free(malloc(LARGE));
    CHECK(pool_stats().live_bytes < (size_t)2 * LARGE);
}

/* ---- Threads ---- */

static pthread_key_t key;

/* It asks to be called again, so it also runs after the library's own destructors. */
static void reallocate_at_thread_exit(void *ptr) {
    free(ptr);
    static _Thread_local int calls;
    if (++calls < 4) {
        pthread_setspecific(key, malloc(THRESHOLD));
    }
}

static void *allocate_while_cancelled(void *has_finished) {
    pthread_setspecific(key, malloc(THRESHOLD));
    pthread_cancel(pthread_self());
    free(realloc(calloc(LARGE, 1), (size_t)20 * MIB));
    *(bool *)has_finished = true;
    pthread_testcancel();
    return NULL;
}

static void threads_that_end(void) {
    pthread_key_create(&key, reallocate_at_thread_exit);
    for (int i = 0; i < rounds(30); i++) {
        pthread_t thread;
        bool has_finished = false;
        void *result = NULL;
        CHECK(pthread_create(&thread, NULL, allocate_while_cancelled, &has_finished) == 0);
        CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && has_finished);
    }
    CHECK(pool_stats().live_bytes == 0);
}

static void *leave_idle_memory(void *unused) {
    ta_pool_options options = TA_POOL_OPTIONS_INIT;
    if (front_should_serve()) {
        FUNCTION(ta_pool_get_options)(FUNCTION(ta_host)(), &options);
        options.decay_seconds = 1e6;
        FUNCTION(ta_pool_set_options)(FUNCTION(ta_host)(), &options);
    }
    free(memset(malloc((size_t)40 * MIB), 1, (size_t)40 * MIB));
    return unused;
}

/* The decay thread has work for days. If it stayed, this would never end. */
static void main_thread_exits(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, leave_idle_memory, NULL) == 0);
    pthread_exit(NULL);
}

/* The kernel refuses CLONE_THREAD to a process with two threads, and asks no privilege for it. */
static void stays_single_threaded(void) {
    enum { SIZE = 40 * MIB };
    void *kept = malloc(SIZE);
    fill(kept, SIZE);
    /* The second is what ctypes.CDLL("libc.so.6") finds. */
    int (*calls[])(int) = {unshare, dlsym(dlopen("libc.so.6", RTLD_NOW), "unshare")};
    for (int i = 0; i < 2; i++) {
        free(memset(malloc(SIZE), 1, SIZE));
        errno = EDOM;
        CHECK(calls[i](CLONE_THREAD) == 0 && errno == EDOM);
    }
    CHECK(unshare(-1) == -1 && errno == EINVAL && setns(-1, 0) == -1 && errno == EBADF);
    CHECK(is_placed(kept) && is_filled(kept, SIZE));
    if (front_should_serve()) {
        ta_pool_options options = TA_POOL_OPTIONS_INIT;
        FUNCTION(ta_pool_get_options)(FUNCTION(ta_host)(), &options);
        CHECK(options.decay_seconds == 5);
    }
    start_load();
    CHECK(unshare(CLONE_THREAD) == -1 && errno == EINVAL);
}

RUN_CASES(CASE(before_constructors), CASE(during_exit), CASE(exit_under_load),
          CASE(fork_under_load), CASE(fork_handlers_allocate), CASE(spawn_under_load),
          CASE(cloned_child_exits), CASE(cloned_child_outlives_parent),
          CASE(exit_in_signal_handler), CASE(malloc_in_signal_handler), CASE(threads_that_end),
          CASE(main_thread_exits), CASE(stays_single_threaded))
