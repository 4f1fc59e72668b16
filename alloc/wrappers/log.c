/* The wrapper that writes a line for each allocation, free and failure. */
#include "alloc/wrappers/log.h"

#include "alloc/error.h"
#include "alloc/hooks.h"
#include "alloc/os/listed_lock.h"
#include "alloc/wrappers/core.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <tensalloc/log.h>
#include <unistd.h>

enum { MAX_NAME = 1024, ESCAPED_NAME_SIZE = 4 * MAX_NAME + 1, NUMBERS_SIZE = 96 };

struct logged {
    struct wrapper wrapper; /* its records supply the size for the line of a free */
    FILE *out;
    struct listed_lock listed;
};

static _Thread_local const char *named_op;

const char *log_name_op(const char *op) {
    const char *replaced = named_op;
    named_op = op;
    return replaced;
}

static inline struct logged *as_logged(ta_allocator *self) { return (struct logged *)self; }

/* Writes the escaped name and `terminator`, at most ESCAPED_NAME_SIZE bytes. Returns the end. */
static char *append_name(char *end, const char *name, char terminator) {
    for (size_t i = 0; i < MAX_NAME && name[i]; i++) {
        unsigned char byte = (unsigned char)name[i];
        if (byte < ' ' || byte == 0x7f || byte == '\\') {
            end += snprintf(end, sizeof "\\xNN", "\\x%02x", byte);
        } else {
            *end++ = (char)byte;
        }
    }
    *end++ = terminator;
    return end;
}

/* It makes one call to fwrite, so that threads' lines do not mix even in an unbuffered file. */
static void write_line(struct logged *logged, const char *event, const void *ptr, size_t size) {
    char running_op[MAX_NAME + 1];
    size_t step = hook_describe_op(running_op, sizeof running_op);
    char line[NUMBERS_SIZE + 2 * ESCAPED_NAME_SIZE];
    char *end = line + snprintf(line, NUMBERS_SIZE, "%d\t%s\t%zu\t%zu\t0x%" PRIxPTR "\t", getpid(),
                                event, step, size, (uintptr_t)ptr);
    end = append_name(end, logged->wrapper.base.upstream->name, '\t');
    end = append_name(end, named_op ? named_op : running_op, '\n');
    assert(end <= line + sizeof line);
    /* A write is a cancellation point, which a call to an allocator must not be. */
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    (void)fwrite(line, 1, (size_t)(end - line), logged->out);
    pthread_setcancelstate(cancel_state, NULL);
}

static void *allocate(struct logged *logged, size_t size, size_t alignment, ta_stream stream,
                      bool zeroed) {
    void *ptr = wrapper_request(&logged->wrapper, size, alignment, stream, zeroed);
    if (!wrapper_admit_and_lock(&logged->wrapper, ptr, size, stream)) {
        write_line(logged, "fail", NULL, size);
        return NULL;
    }
    lock_release(&logged->listed.lock);
    write_line(logged, "allocate", ptr, size);
    return ptr;
}

static void *logged_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    return allocate(as_logged(self), size, alignment, stream, false);
}

static void *logged_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    return allocate(as_logged(self), size, alignment, TA_STREAM_NONE, true);
}

static void logged_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    struct logged *logged = as_logged(self);
    struct buffer buffer;
    if (wrapper_remove_and_lock(&logged->wrapper, ptr, &buffer)) {
        lock_release(&logged->listed.lock);
        write_line(logged, "free", ptr, buffer.requested);
        wrapper_give_back(&logged->wrapper, ptr, stream);
    }
}

/* Only a resize in place is allowed. After a move, another thread could get the old address and log
 * its allocation before this thread had logged the free. */
static void *logged_resize(ta_allocator *self, void *ptr, struct resize request) {
    struct logged *logged = as_logged(self);
    size_t old_size = records_size_of(&logged->wrapper.records, ptr);
    request.may_move = false;
    if (!wrapper_resize(&logged->wrapper, ptr, request, NULL)) {
        return NULL;
    }
    write_line(logged, "free", ptr, old_size);
    write_line(logged, "allocate", ptr, request.size);
    return ptr;
}

static void logged_destroy(ta_allocator *self) {
    listed_lock_destroy(&as_logged(self)->listed);
    wrapper_destroy(self);
}

static const struct allocator_ops logged_ops = {
    WRAPPER_QUERY_OPS,
    .allocate = logged_allocate,
    .deallocate = logged_deallocate,
    .allocate_zeroed = logged_allocate_zeroed,
    .resize = logged_resize,
    .destroy = logged_destroy,
};

ta_allocator *ta_logged_new(ta_allocator *upstream, FILE *out) {
    if (!upstream || !out) {
        error_null_argument(__func__, upstream ? "file" : "upstream");
        return NULL;
    }
    struct logged *logged = malloc(sizeof *logged);
    if (!logged) {
        return error_out_of_memory(sizeof *logged, "no room for an allocator");
    }
    wrapper_init(&logged->wrapper, &logged_ops, "logged", upstream, &logged->listed.lock);
    logged->out = out;
    listed_lock_init(&logged->listed, NULL, NULL);
    return &logged->wrapper.base;
}
