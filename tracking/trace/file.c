#include "tracking/trace/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* ---- Opening ---- */

static int open_flags(const struct trace_file *file) {
    return (file->is_regular ? O_RDWR : O_WRONLY) | O_CLOEXEC | O_NOCTTY;
}

/* A reader can learn of a flock only by taking it, which could keep a job from starting. It can ask
 * about this second lock, which lasts exactly as long, without taking anything. */
static void set_range_lock(const struct trace_file *file, short type) {
    (void)fcntl(file->descriptor.number, F_OFD_SETLK, &(struct flock){.l_type = type});
}

/* On a file system without locks, the trace goes without. */
static int lock(const struct trace_file *file) {
    if (!file->takes_lock) {
        return 0;
    }
    if (flock(file->descriptor.number, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
        set_range_lock(file, F_WRLCK);
        return 0;
    }
    return flock(file->descriptor.number, LOCK_SH | LOCK_NB) == 0 ? FILE_HAS_OTHER_OUTPUT
                                                                  : FILE_HAS_TRACE;
}

/* A mapping keeps a file open when its descriptor is closed. So its lock stays, and no new file
 * can get its inode number and pass for it. */
static void pin(struct trace_file *file) {
    void *mapping = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, file->descriptor.number, 0);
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
    *file = (struct trace_file){.descriptor = NO_DESCRIPTOR};
    struct stat status;
    file->is_regular = stat(path, &status) != 0 || S_ISREG(status.st_mode);
    file->takes_lock = file->is_regular || S_ISFIFO(status.st_mode);
    int descriptor = open(path, open_flags(file) | (file->is_regular ? O_CREAT : 0), 0666);
    if (descriptor < 0 || !descriptor_adopt(&file->descriptor, descriptor)) {
        return errno;
    }
    /* The lock comes first: emptying a file that another process has mapped would kill that one. */
    int failure = lock(file);
    if (!failure && file->is_regular && ftruncate(file->descriptor.number, 0) != 0) {
        failure = errno;
    }
    if (failure) {
        descriptor_close(&file->descriptor);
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
    if (!file->path[0] || !descriptor_has_file(&file->descriptor, AT_FDCWD, file->path)) {
        return false;
    }
    /* A pipe whose reader has left must fail, and not wait for another. */
    int descriptor = (int)syscall(SYS_openat, AT_FDCWD, file->path, open_flags(file) | O_NONBLOCK);
    if (descriptor < 0) {
        return false;
    }
    if (!descriptor_has_file(&file->descriptor, descriptor, "") ||
        fcntl(descriptor, F_SETFL, 0) != 0) {
        syscall(SYS_close, descriptor);
        return false;
    }
    if (!descriptor_adopt(&file->descriptor, descriptor)) {
        return false;
    }
    /* This is refused where the pin still holds our first lock, which serves as well. */
    if (file->takes_lock) {
        flock(file->descriptor.number, LOCK_EX | LOCK_NB);
        set_range_lock(file, F_WRLCK);
    }
    return true;
}

bool trace_file_check(struct trace_file *file) {
    if (descriptor_is_ours(&file->descriptor)) {
        return true;
    }
    file->descriptor.number = -1;
    if (reopen(file)) {
        return true;
    }
    errno = EBADF;
    return false;
}

/* ---- Closing ---- */

void trace_file_abandon(struct trace_file *file) {
    descriptor_close(&file->descriptor);
    if (file->pin) {
        munmap(file->pin, 1);
        file->pin = NULL;
    }
}

void trace_file_close(struct trace_file *file) {
    /* Closing alone would leave it locked while a new child has yet to close its copy. */
    if (descriptor_is_ours(&file->descriptor)) {
        set_range_lock(file, F_UNLCK);
        flock(file->descriptor.number, LOCK_UN);
    }
    trace_file_abandon(file);
}
