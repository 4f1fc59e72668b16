/* The monitor: a thread that samples the process while no buffer comes or goes, and that writes the
 * report when a signal asks for one.
 *
 * The signal handlers are in C, so Python does not know of them. A script finds the default action
 * in signal.getsignal, and a handler of its own simply replaces ours. */
#include "native.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    SAMPLE_NANOSECONDS = 100000000,
    /* A report needs the GIL and a disk, and SIGTERM must end the process without either. */
    SECONDS_FOR_LAST_REPORT = 5,
    STACK_BYTES = 2 << 20,
};

static atomic_uintptr_t generation; /* a thread that was started in an earlier one must end */
static atomic_bool wants_report;
static atomic_bool is_terminating;

/* These are set before the handlers are installed. */
static PyObject *write_report;
static pid_t reporting_process;
static timer_t deadline;
static const char *request_path; /* in a job, making this file asks the supervisor for a report */
static pid_t supervisor;

static pthread_t thread;
static bool has_thread;
static bool is_wanted;
static pid_t owner; /* of the thread; native code can fork without telling us */

static void offer_switch_to_front(void);

/* ---- Waking ----
 * A semaphore would do, but before glibc 2.30 its timed wait follows changes of the wall clock. */

static atomic_uint is_woken;

/* A signal handler may call this. */
static void wake_monitor(void) {
    is_woken = true;
    syscall(SYS_futex, &is_woken, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

/* Sleeps until the next sample is due, and returns whether it was woken sooner. */
static bool is_woken_before_sample(void) {
    struct timespec interval = {.tv_nsec = SAMPLE_NANOSECONDS};
    syscall(SYS_futex, &is_woken, FUTEX_WAIT_PRIVATE, false, &interval, NULL, 0);
    return atomic_exchange(&is_woken, false);
}

/* ---- Signals ---- */

static void take_default_action(int number) {
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    kill(getpid(), number);
}

/* A script that sends itself SIGTERM expects to get no further, so Python runs this in its main
 * thread before the next line. */
static int wait_for_last_report(void *Py_UNUSED(argument)) {
    while (is_terminating && has_thread && getpid() == reporting_process) {
        PyThreadState *state = PyEval_SaveThread();
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
        PyEval_RestoreThread(state);
    }
    return 0;
}

static void on_sigterm(int number, siginfo_t *origin, void *Py_UNUSED(context)) {
    int saved_errno = errno;
    if (getpid() != reporting_process || origin->si_code == SI_TIMER) {
        take_default_action(number);
    } else if (!atomic_exchange(&is_terminating, true)) {
        timer_settime(deadline, 0, &(struct itimerspec){.it_value.tv_sec = SECONDS_FOR_LAST_REPORT},
                      NULL);
        wake_monitor();
        /* This takes a lock, which a thread that is sending a signal cannot be holding. If the
         * signal has interrupted another thread that is, the deadline ends the process. */
        if (origin->si_pid == getpid()) {
            Py_AddPendingCall(wait_for_last_report, NULL);
        }
    }
    errno = saved_errno;
}

/* A request for a report may reach any process of the job, as with `pkill -f`, and must end none.
 * But what a program sends to itself or to its child is no such request. */
static void on_sigusr1(int number, siginfo_t *origin, void *Py_UNUSED(context)) {
    int saved_errno = errno;
    bool is_reporting = getpid() == reporting_process;
    if (request_path && origin->si_pid == supervisor) {
        /* The supervisor is reporting, and has passed it on because it saw a handler. */
    } else if (origin->si_pid == getpid() || (origin->si_pid == getppid() && !is_reporting)) {
        take_default_action(number);
    } else if (request_path) {
        close(open(request_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    } else if (is_reporting) {
        wants_report = true;
        wake_monitor();
    }
    errno = saved_errno;
}

static void replace_handler(int number, void *expected, const struct sigaction *replacement) {
    struct sigaction current;
    if (sigaction(number, NULL, &current) == 0 && (void *)current.sa_handler == expected) {
        sigaction(number, replacement, NULL);
    }
}

static void catch_unless_handled(int number, void (*handler)(int, siginfo_t *, void *)) {
    struct sigaction ours = {.sa_sigaction = handler,
                             .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    replace_handler(number, (void *)SIG_DFL, &ours);
}

static PyObject *report_on_signals(PyObject *Py_UNUSED(module), PyObject *callback) {
    struct sigevent expiry = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGTERM};
    if (has_thread && !write_report && timer_create(CLOCK_MONOTONIC, &expiry, &deadline) == 0) {
        write_report = Py_NewRef(callback);
        reporting_process = getpid();
        catch_unless_handled(SIGTERM, on_sigterm);
        catch_unless_handled(SIGUSR1, on_sigusr1);
    }
    Py_RETURN_NONE;
}

static PyObject *ask_supervisor_on_sigusr1(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "yi", &path, &supervisor)) {
        return NULL;
    }
    request_path = strdup(path);
    offer_switch_to_front();
    catch_unless_handled(SIGUSR1, on_sigusr1);
    Py_RETURN_NONE;
}

static PyObject *restore_signals(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    static const struct sigaction default_action = {.sa_handler = SIG_DFL};
    replace_handler(SIGTERM, (void *)on_sigterm, &default_action);
    replace_handler(SIGUSR1, (void *)on_sigusr1, &default_action);
    if (is_terminating && getpid() == reporting_process) {
        take_default_action(SIGTERM);
    }
    Py_RETURN_NONE;
}

/* ---- The thread ---- */

static void serve_signals(void) {
    bool is_last = is_terminating;
    if (!atomic_exchange(&wants_report, false) && !is_last) {
        return;
    }
    if (is_last) {
        call_off_searches();
    }
    ta_profile_sample(TA_MOMENT_ANY);
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallNoArgs(write_report);
    if (!result) {
        PyErr_WriteUnraisable(write_report);
    }
    Py_XDECREF(result);
    if (is_last) {
        take_default_action(SIGTERM);
        is_terminating = false; /* the first process of a container lives on */
    }
    PyGILState_Release(state);
}

static void *run_monitor(void *own_generation) {
    while (generation == (uintptr_t)own_generation) {
        if (!is_woken_before_sample()) {
            ta_profile_sample(TA_MOMENT_ANY);
            search_between_steps();
        }
        if (getpid() == reporting_process) {
            serve_signals();
        }
    }
    return NULL;
}

/* Without a thread there are only fewer samples, so a failure is no error. */
static void start_thread(void) {
    pthread_attr_t attributes;
    if (!is_wanted || has_thread || owner != getpid() || pthread_attr_init(&attributes) != 0) {
        return;
    }
    /* The program's signals must go to the program's threads. */
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    has_thread = pthread_create(&thread, &attributes, run_monitor, (void *)generation) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    if (has_thread) {
        pthread_setname_np(thread, "tensalloc-watch");
    }
}

/* Returns whether there is a thread to join. */
static bool ask_thread_to_end(void) {
    if (!has_thread || owner != getpid() || pthread_equal(thread, pthread_self())) {
        return false;
    }
    has_thread = false;
    generation++;
    wake_monitor();
    return true;
}

/* The malloc front calls this around unshare and setns. The program then has only this thread. If
 * that has the GIL, a search for retainers may be waiting for it, so the wait has a limit. */
static void switch_thread(bool on) {
    if (on) {
        start_thread();
    } else if (ask_thread_to_end()) {
        if (pthread_timedjoin_np(thread, NULL, &(struct timespec){.tv_sec = time(NULL) + 5}) != 0) {
            pthread_detach(thread);
        }
    }
}

/* Only for a monitor that writes no reports. */
static void offer_switch_to_front(void) {
    void (*set_switch)(void (*)(bool)) = dlsym(RTLD_DEFAULT, "tensalloc_malloc_set_monitor_switch");
    if (set_switch) {
        set_switch(switch_thread);
    }
}

static unsigned postponements;

/* Python 3.13 runs a fork's hooks and only then counts the threads for its warning. So this pending
 * call puts itself off while other hooks run, until Python is back in the frame that forked. */
static int start_once_fork_returns(void *forking_frame) {
    enum { MOST_POSTPONEMENTS = 100000 };
    if (PyEval_GetFrame() == forking_frame || ++postponements > MOST_POSTPONEMENTS ||
        Py_AddPendingCall(start_once_fork_returns, forking_frame) != 0) {
        start_thread();
    }
    return 0;
}

static PyObject *start_monitor(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    bool follows_fork = owner != 0;
    if (owner != getpid()) {
        owner = getpid();
        has_thread = false;
        is_woken = false;
    }
    is_wanted = true;
    /* Only the main thread runs pending calls, but a fork on any other gets the warning anyway. */
    postponements = 0;
    if (!follows_fork || syscall(SYS_gettid) != getpid() ||
        Py_AddPendingCall(start_once_fork_returns, PyEval_GetFrame()) != 0) {
        start_thread();
    }
    Py_RETURN_NONE;
}

static PyObject *stop_monitor(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    is_wanted = false;
    if (ask_thread_to_end()) {
        pthread_t stopped = thread;
        /* It may be waiting for the GIL, to write a report. */
        PyThreadState *state = PyEval_SaveThread();
        pthread_join(stopped, NULL);
        PyEval_RestoreThread(state);
    }
    Py_RETURN_NONE;
}

PyMethodDef monitor_functions[] = {
    {"start_monitor", start_monitor, METH_NOARGS, NULL},
    {"stop_monitor", stop_monitor, METH_NOARGS, NULL},
    {"report_on_signals", report_on_signals, METH_O, NULL},
    {"ask_supervisor_on_sigusr1", ask_supervisor_on_sigusr1, METH_VARARGS, NULL},
    {"restore_signals", restore_signals, METH_NOARGS, NULL},
    {0},
};
