#include "tracking/trace/output.h"

#include "alloc/compiler.h"
#include "alloc/os/os.h"

#include <endian.h>
#include <errno.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

enum {
    WINDOW_BYTES = 256 * 1024, /* a multiple of any page size */
    STOP_BYTES = 4,            /* kept free in each block, to say why it is the last */
};

/* ---- System calls. The profiler's lock is held, so none may be a cancellation point. ---- */

/* Returns the bytes written, and sets errno if they are too few. */
static size_t write_all(struct output *output, const void *bytes, size_t size, uint64_t offset) {
    size_t done = 0;
    offset = offset_in_file(output->part_bytes, offset);
    while (done < size && trace_file_check(&output->file)) {
        long call = output->mode == OUTPUT_BLOCKS ? SYS_write : SYS_pwrite64;
        long written = syscall(call, output->file.descriptor.number, (const char *)bytes + done,
                               size - done, offset + done);
        if (written > 0) {
            done += (size_t)written;
        } else if (written == 0 || errno != EINTR) {
            errno = written == 0 ? ENOSPC : errno;
            break;
        }
    }
    return done;
}

/* Returns an errno. A reader that has left must not end the job with SIGPIPE. */
static int write_to_pipe(struct output *output, size_t size) {
    sigset_t broken_pipe;
    sigset_t previous;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &previous);
    sigset_t pending;
    bool is_the_programs = sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE);
    int failure = write_all(output, output->block, size, 0) == size ? 0 : errno;
    if (failure == EPIPE && !is_the_programs) {
        syscall(SYS_rt_sigtimedwait, &broken_pipe, NULL, &(struct timespec){0}, _NSIG / 8);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return failure;
}

/* How far the file may grow past `offset`. A write beyond that would raise SIGXFSZ. */
static size_t allowed_after(uint64_t offset) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? excess_over(limit.rlim_cur, offset) : SIZE_MAX;
}

static bool overwrites_in_place(int file) {
    struct statfs system;
    return fstatfs(file, &system) == 0 &&
           (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC ||
            system.f_type == TMPFS_MAGIC || system.f_type == OVERLAYFS_SUPER_MAGIC);
}

/* ---- Blocks ---- */

static void unmap(struct output *output) {
    if (output->window) {
        munmap(output->window, output->window_size);
        output->window = NULL;
    }
}

void output_abandon(struct output *output) {
    if (output->is_open) {
        output->is_open = false;
        unmap(output);
        trace_file_abandon(&output->file);
    }
}

static void finish(struct output *output, int failure) {
    if (output->is_open) {
        output->is_open = false;
        output->failure = failure;
        unmap(output);
        trace_file_close(&output->file);
    }
}

/* Makes bytes that have been put in the block outlive the process. */
static void publish(struct output *output, size_t from, size_t size) {
    if (output->mode == OUTPUT_RECORDS && output->is_open &&
        write_all(output, output->block + from, size, output->block_offset + from) < size) {
        finish(output, errno);
    }
}

/* There must be room for it in the block. */
static void put(struct output *output, const struct record *record) {
    size_t size = record_encode(record, output->block + output->used);
    publish(output, output->used, size);
    output->used += size;
}

static void seal(struct output *output) {
    size_t at = output->start - SEAL_BYTES;
    /* A follower on another core must not see the seal before the records. */
    atomic_thread_fence(memory_order_release);
    *(volatile uint64_t *)(output->block + at) = checksum_seal(
        &output->checksum, output->block + output->start, output->used - output->start);
    publish(output, at, SEAL_BYTES);
}

static bool has_overwritten(const struct output *output) {
    return offset_in_file(output->part_bytes, output->block_offset) != output->block_offset;
}

static void close_with(struct output *output, int failure) {
    seal(output);
    if (output->mode == OUTPUT_BLOCKS && output->is_open) {
        failure = write_to_pipe(output, output->used);
    } else if (output->is_open && !has_overwritten(output) && trace_file_check(&output->file)) {
        /* Without this, the zeros that remain do no harm. */
        (void)!ftruncate(output->file.descriptor.number,
                         (off_t)(output->block_offset + output->used));
    }
    finish(output, failure);
}

void output_close(struct output *output) {
    if (output->is_open) {
        close_with(output, 0);
    }
}

void output_stop(struct output *output, int failure) {
    if (output->is_open) {
        put(output, &(struct record){.type = RECORD_STOP, .fields = {(uint64_t)failure}});
        close_with(output, failure);
    }
}

/* Takes the disk space for the block at `offset` and maybe more, and clears what an earlier part
 * left there. 0, with errno set, if refused. */
static size_t reserve(struct output *output, uint64_t offset) {
    static unsigned char zeros[WINDOW_BYTES]; /* not const, which would put them in the binary */
    if (output->mode == OUTPUT_BLOCKS) {
        return BLOCK_BYTES;
    }
    if (output->window && offset < output->window_offset + output->window_size) {
        /* The window needs no descriptor, but on overlayfs the lock is lost with it. */
        (void)trace_file_check(&output->file);
        return BLOCK_BYTES;
    }
    errno = EFBIG;
    uint64_t part_bytes = output->part_bytes;
    size_t size = min_size(allowed_after(offset_in_file(part_bytes, offset)),
                           output->mode == OUTPUT_MAPPED ? WINDOW_BYTES : BLOCK_BYTES);
    if (part_bytes > 0) {
        size = min_size(size, part_start(part_bytes, part_at(part_bytes, offset) + 1) - offset);
    }
    if (output->mode == OUTPUT_MAPPED || part_bytes > 0) {
        size = write_all(output, zeros, size, offset);
    }
    return round_down(size, BLOCK_BYTES);
}

static void enter_block(struct output *output, uint64_t offset, size_t reserved) {
    if (output->mode == OUTPUT_MAPPED && offset >= output->window_offset + output->window_size) {
        unmap(output);
        /* A part need not begin where a page does. */
        uint64_t in_file = offset_in_file(output->part_bytes, offset);
        size_t before = in_file % os_page_size();
        void *window = trace_file_check(&output->file)
                           ? mmap(NULL, before + reserved, PROT_READ | PROT_WRITE, MAP_SHARED,
                                  output->file.descriptor.number, (off_t)(in_file - before))
                           : MAP_FAILED;
        output->window = window == MAP_FAILED ? NULL : window;
        output->window_offset = offset - before;
        output->window_size = before + reserved;
        output->mode = output->window ? OUTPUT_MAPPED : OUTPUT_RECORDS;
    }
    output->block = output->window ? output->window + (offset - output->window_offset)
                                   : memset(output->buffer, 0, BLOCK_BYTES);
    output->block_offset = offset;
    output->start = output->used = (offset == 0 ? FILE_HEADER_BYTES : 0) + SEAL_BYTES;
}

static NOINLINE void next_block(struct output *output) {
    uint64_t offset = output->block_offset + BLOCK_BYTES;
    bool begins_part = is_part_start(output->part_bytes, offset);
    /* Until this part has its state, the one that would be overwritten has the only one. */
    if (begins_part && output->needs_state) {
        output_stop(output, STATE_TOO_LARGE);
        return;
    }
    size_t reserved = reserve(output, offset);
    if (reserved == 0) {
        output_stop(output, errno);
        return;
    }
    seal(output);
    int failure = output->mode == OUTPUT_BLOCKS ? write_to_pipe(output, BLOCK_BYTES) : 0;
    if (failure) {
        finish(output, failure);
    } else if (output->is_open) {
        enter_block(output, offset, reserved);
    }
    if (begins_part && output->is_open) {
        uint64_t part = part_at(output->part_bytes, offset);
        output->checksum.value = (uint32_t)part;
        output->needs_state = part > 0;
        put(output, &(struct record){.type = RECORD_PART, .fields = {part}});
    }
}

static NOINLINE void make_room(struct output *output, const struct record *record) {
    unsigned char bytes[MAX_RECORD_BYTES];
    if (output->is_open && output->used + record_encode(record, bytes) + STOP_BYTES > BLOCK_BYTES) {
        next_block(output);
    }
}

void output_append(struct output *output, const struct record *record) {
    if (UNLIKELY(record->text ||
                 output->used + MAX_BYTES_WITHOUT_TEXT + STOP_BYTES > BLOCK_BYTES)) {
        make_room(output, record);
    }
    if (output->is_open) {
        put(output, record);
    }
}

/* ---- Opening ---- */

static const char *explain_refusal(int failure) {
    switch (failure) {
    case FILE_HAS_TRACE:
        return "another profile is writing to it";
    case FILE_HAS_OTHER_OUTPUT:
        return "a log or a report is being written to it";
    default:
        return strerror(failure);
    }
}

static enum output_mode mode_for(const struct trace_file *file) {
    if (!file->is_regular) {
        return OUTPUT_BLOCKS;
    }
    return overwrites_in_place(file->descriptor.number) ? OUTPUT_MAPPED : OUTPUT_RECORDS;
}

/* The first block is never overwritten. Its mark tells a follower this run from a later one. */
static void write_limit(struct output *output) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t mark = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    put(output,
        &(struct record){.type = RECORD_LIMIT, .fields = {output->part_bytes / BLOCK_BYTES, mark}});
    if (output->is_open) {
        next_block(output);
    }
}

ta_error output_open(struct output *output, const char *path, uint64_t limit) {
    *output = (struct output){0};
    /* This comes first because merely opening a pipe would wait for its reader. */
    struct stat status;
    if (limit > 0 && stat(path, &status) == 0 && !S_ISREG(status.st_mode) &&
        !S_ISDIR(status.st_mode)) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                            "the trace %.800s cannot have a limit: it is a pipe or a device, where "
                            "old events cannot be overwritten",
                            path);
    }
    if (limit > 0) {
        output->part_bytes =
            round_down((min_size(limit, MAX_OFFSET) - BLOCK_BYTES) / 2, BLOCK_BYTES);
    }
    checksum_init(&output->checksum);
    int failure = trace_file_open(&output->file, path);
    if (failure == ENOSPC || failure == EDQUOT) {
        output->failure = failure;
        return TA_OK;
    }
    if (failure) {
        return ta_set_error(TA_ERROR_IO, "cannot write the trace %.800s: %s", path,
                            explain_refusal(failure));
    }
    output->is_open = true;
    output->mode = mode_for(&output->file);
    size_t reserved = reserve(output, 0);
    if (reserved == 0) {
        finish(output, errno);
        return TA_OK;
    }
    enter_block(output, 0, reserved);
    uint32_t version = htole32(TRACE_VERSION);
    memcpy(mempcpy(output->block, TRACE_MAGIC, MAGIC_BYTES), &version, sizeof version);
    publish(output, 0, output->start);
    if (limit > 0) {
        write_limit(output);
    }
    return TA_OK;
}
