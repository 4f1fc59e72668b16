/* TENSALLOC_LOG: the file that logs the allocators that adapters share. */
#include "native.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* The log's descriptor is moved to this number or above. open() gives the lowest free number, so if
 * the program closes ours, another file is unlikely to get the same one. */
enum { HIGH_DESCRIPTOR = 512 };

static pthread_once_t once = PTHREAD_ONCE_INIT;
static const char *path;
static FILE *file; /* never closed: tensors are freed to the very end */
static int open_error;

/* The open file that `file` writes to. The program may close the descriptor and use its number for
 * another file, so it is checked before each write. The FILE's own lock guards these. */
static int descriptor = -1;
static struct stat opened;
static const char *absolute_path;

/* Returns a descriptor, or -1 with errno set, to EWOULDBLOCK if a trace is being written there. */
static int open_for_appending(const char *name, int flags) {
    /* Whole lines are appended, so that the processes of a job can share one log. */
    flags |= O_APPEND | O_CLOEXEC | O_NOCTTY;
    struct stat status;
    bool is_regular = stat(name, &status) != 0 || S_ISREG(status.st_mode);
    /* NFS gives a shared lock only to a descriptor that can read. */
    int first = is_regular ? open(name, flags | O_RDWR, 0666) : -1;
    first = first < 0 ? open(name, flags | O_WRONLY, 0666) : first;
    if (first < 0) {
        return -1;
    }
    /* A trace holds an exclusive lock, so this also keeps one from starting here later. */
    if (flock(first, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        close(first);
        errno = EWOULDBLOCK;
        return -1;
    }
    fcntl(first, F_SETFL, O_APPEND); /* O_NONBLOCK is for opening only */
    int moved = fcntl(first, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
    if (moved < 0 && first <= STDERR_FILENO) { /* what the program prints must not land here */
        moved = fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    }
    if (moved < 0) {
        return first;
    }
    close(first);
    return moved;
}

static bool is_the_log(const struct stat *status) {
    return status->st_dev == opened.st_dev && status->st_ino == opened.st_ino;
}

/* The program may have opened the log itself, to read it. Such a descriptor lacks O_APPEND. */
static bool is_ours(int number) {
    struct stat status;
    return fstat(number, &status) == 0 && is_the_log(&status) &&
           (fcntl(number, F_GETFL) & O_APPEND) != 0;
}

/* Returns -1 unless the path still leads to the same file. */
static int reopen(void) {
    struct stat status;
    if (!absolute_path || stat(absolute_path, &status) != 0 || !is_the_log(&status)) {
        return -1;
    }
    /* A pipe whose reader has left must fail, and not wait for another. */
    int number = open_for_appending(absolute_path, O_NONBLOCK);
    if (number >= 0 && !is_ours(number)) {
        close(number);
        return -1;
    }
    return number;
}

static ssize_t write_lines(void *unused, const char *bytes, size_t size) {
    (void)unused;
    if (descriptor >= 0 && !is_ours(descriptor)) {
        descriptor = reopen();
    }
    size_t done = 0;
    while (descriptor >= 0 && done < size) {
        ssize_t written = write(descriptor, bytes + done, size - done);
        if (written > 0) {
            done += (size_t)written;
        } else if (written == 0 || errno != EINTR) {
            break;
        }
    }
    return (ssize_t)done;
}

static void report_loss(void) {
    /* If the script closed standard error, a file that Python has opened since may have its number.
     * Such a file is closed on exec, and standard error is not. */
    if (ferror(file) && fcntl(STDERR_FILENO, F_GETFD) == 0) {
        (void)fprintf(stderr, "tensalloc: TENSALLOC_LOG lacks lines that could not be written%s\n",
                      descriptor < 0 ? ": the program closed its descriptor, and the same file "
                                       "could not be opened again"
                                     : "");
    }
}

static void open_log(void) {
    const char *value = getenv("TENSALLOC_LOG");
    if (!value || !value[0]) {
        return;
    }
    path = strdup(value);
    descriptor = open_for_appending(value, O_CREAT);
    if (descriptor >= 0 && fstat(descriptor, &opened) == 0) {
        file = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_lines});
    }
    if (!file) {
        open_error = errno;
        return;
    }
    /* A name such as /dev/stderr does not resolve if it is a pipe. */
    const char *resolved = realpath(value, NULL);
    absolute_path = resolved || value[0] != '/' ? resolved : path;
    (void)setvbuf(file, NULL, _IOLBF, 0);
    (void)atexit(report_loss);
}

ta_allocator *logged_if_asked(ta_allocator *base) {
    pthread_once(&once, open_log);
    if (open_error) {
        ta_set_error(
            TA_ERROR_INVALID_ARGUMENT, "TENSALLOC_LOG: cannot write '%s': %s", path ? path : "",
            open_error == EWOULDBLOCK ? "a trace is being written to it" : strerror(open_error));
        return NULL;
    }
    return file ? ta_logged_new(base, file) : ta_retain(base);
}
