#include "tracking/trace/file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* open() gives the lowest free number. From up here ours is hardly ever given to another file, even
 * if another thread closes it between our check and our write. */
enum { HIGH_DESCRIPTOR = 512 };

/* ---- Telling our descriptor from the program's ---- */

/* An empty `path` means the descriptor itself. */
static bool identify(int descriptor, const char *path, struct file_identity *found) {
    /* Unlike stat, this does not make a network file system send what has been written so far. */
    struct statx brief;
    if (statx(descriptor, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &brief) == 0) {
        *found = (struct file_identity){makedev(brief.stx_dev_major, brief.stx_dev_minor),
                                        brief.stx_ino};
        return true;
    }
    struct stat status; /* some containers forbid statx */
    if (fstatat(descriptor, path, &status, AT_EMPTY_PATH) != 0) {
        return false;
    }
    *found = (struct file_identity){status.st_dev, status.st_ino};
    return true;
}

static bool is_same_file(const struct trace_file *file, int descriptor, const char *path) {
    struct file_identity found;
    return identify(descriptor, path, &found) && found.device == file->identity.device &&
           found.inode == file->identity.inode;
}

static bool is_ours(const struct trace_file *file) {
    return file->descriptor >= 0 && fcntl(file->descriptor, F_GETSIG) == file->mark &&
           is_same_file(file, file->descriptor, "");
}

static void adopt(struct trace_file *file, int descriptor) {
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
    if (moved < 0 && descriptor <= STDERR_FILENO) { /* what the program prints must not land here */
        moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    }
    if (moved >= 0) {
        syscall(SYS_close, descriptor);
    }
    file->descriptor = moved >= 0 ? moved : descriptor;
    /* The program may open this very file and get our old number. This setting tells the two
     * descriptors apart, and has no other effect without O_ASYNC. */
    fcntl(file->descriptor, F_SETSIG, SIGURG);
    file->mark = fcntl(file->descriptor, F_GETSIG);
}

/* ---- Opening ---- */

static int open_flags(const struct trace_file *file) {
    return (file->is_regular ? O_RDWR : O_WRONLY) | O_CLOEXEC | O_NOCTTY;
}

/* On a file system without locks, the trace goes without. */
static int lock(const struct trace_file *file) {
    if (!file->takes_lock || flock(file->descriptor, LOCK_EX | LOCK_NB) == 0 ||
        errno != EWOULDBLOCK) {
        return 0;
    }
    return flock(file->descriptor, LOCK_SH | LOCK_NB) == 0 ? FILE_HAS_OTHER_OUTPUT : FILE_HAS_TRACE;
}

/* A mapping keeps a file open when its descriptor is closed. So its lock stays, and no new file
 * can get its inode number and pass for it. */
static void pin(struct trace_file *file) {
    void *mapping = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, file->descriptor, 0);
    file->pin = mapping == MAP_FAILED ? NULL : mapping;
}

static void remember_path(struct trace_file *file, const char *path) {
    if (file->is_regular && !file->pin) {
        return;
    }
    /* A name such as /dev/fd/63 does not resolve if it is a pipe. */
    if (!realpath(path, file->path)) {
        (void)snprintf(file->path, sizeof file->path, "%s", path[0] == '/' ? path : "");
    }
}

int trace_file_open(struct trace_file *file, const char *path) {
    *file = (struct trace_file){.descriptor = -1};
    struct stat status;
    file->is_regular = stat(path, &status) != 0 || S_ISREG(status.st_mode);
    file->takes_lock = file->is_regular || S_ISFIFO(status.st_mode);
    int descriptor = open(path, open_flags(file) | (file->is_regular ? O_CREAT : 0), 0666);
    if (descriptor < 0) {
        return errno;
    }
    adopt(file, descriptor);
    /* The lock comes first: emptying a file that another process has mapped would kill that one. */
    int failure = identify(file->descriptor, "", &file->identity) ? lock(file) : errno;
    if (!failure && file->is_regular && ftruncate(file->descriptor, 0) != 0) {
        failure = errno;
    }
    if (failure) {
        syscall(SYS_close, file->descriptor);
        file->descriptor = -1;
        return failure;
    }
    if (file->is_regular) {
        pin(file);
    }
    remember_path(file, path);
    return 0;
}

static bool reopen(struct trace_file *file) {
    /* The path is checked first too, because merely opening a stranger's pipe can disturb it. */
    if (!file->path[0] || !is_same_file(file, AT_FDCWD, file->path)) {
        return false;
    }
    /* A pipe whose reader has left must fail, and not wait for another. */
    int descriptor = (int)syscall(SYS_openat, AT_FDCWD, file->path, open_flags(file) | O_NONBLOCK);
    if (descriptor < 0) {
        return false;
    }
    if (!is_same_file(file, descriptor, "") || fcntl(descriptor, F_SETFL, 0) != 0) {
        syscall(SYS_close, descriptor);
        return false;
    }
    adopt(file, descriptor);
    /* This is refused where the pin still holds our first lock, which serves as well. */
    if (file->takes_lock) {
        flock(file->descriptor, LOCK_EX | LOCK_NB);
    }
    return true;
}

bool trace_file_check(struct trace_file *file) {
    if (is_ours(file)) {
        return true;
    }
    file->descriptor = -1;
    if (reopen(file)) {
        return true;
    }
    errno = EBADF;
    return false;
}

/* ---- Closing ---- */

void trace_file_abandon(struct trace_file *file) {
    if (is_ours(file)) {
        syscall(SYS_close, file->descriptor);
    }
    file->descriptor = -1;
    if (file->pin) {
        munmap(file->pin, 1);
        file->pin = NULL;
    }
}

void trace_file_close(struct trace_file *file) {
    /* Closing alone would leave it locked while a new child has yet to close its copy. */
    if (is_ours(file)) {
        flock(file->descriptor, LOCK_UN);
    }
    trace_file_abandon(file);
}
