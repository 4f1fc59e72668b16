/* The guard under the shared allocator, and its reports on standard error. They come from any
 * thread, and the last after Python has finalised, so nothing in them uses the interpreter. */
#include "native.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <unistd.h>

enum { FAULTS_SHOWN = 20, LEAK_GROUPS = 256, LEAK_GROUPS_SHOWN = 10 };

static ta_allocator *guard;
static atomic_size_t fault_count;
static pid_t finished_in;

/* Prints a line with one write, so that the lines of several threads or ranks do not mix. */
__attribute__((format(printf, 1, 2))) static void say(const char *format, ...) {
    char line[1024] = "tensalloc: guard: ";
    size_t length = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line + length, sizeof line - length - 1, format, arguments);
    va_end(arguments);
    length = strlen(line);
    line[length++] = '\n';
    /* The script may have closed standard error and opened a file that got its number. Python opens
     * files with FD_CLOEXEC, so the flag shows that, and the line must not go into such a file. */
    if (!(fcntl(STDERR_FILENO, F_GETFD) & FD_CLOEXEC)) {
        (void)!write(STDERR_FILENO, line, length);
    }
}

/* ---- Leaks, summed by op ---- */

static struct leak_group {
    char op[128];
    size_t buffers, bytes;
} groups[LEAK_GROUPS];

static void add_leak(const ta_fault *leak) {
    const char *op = leak->op[0] ? leak->op : "(no op)";
    struct leak_group *group = groups;
    struct leak_group *last = &groups[LEAK_GROUPS - 1];
    while (group < last && group->buffers > 0 && strcmp(group->op, op) != 0) {
        group++;
    }
    (void)snprintf(group->op, sizeof group->op, "%s", group < last ? op : "(other)");
    group->buffers++;
    group->bytes += leak->size;
}

static int largest_first(const void *left, const void *right) {
    const struct leak_group *a = left;
    const struct leak_group *b = right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes ? 1 : -1) : strcmp(a->op, b->op);
}

static void report_leaks(void) {
    if (getpid() != finished_in || ta_guard_check_leaks(guard) == TA_OK) {
        return;
    }
    if (ta_error_code() == TA_ERROR_OUT_OF_MEMORY) {
        say("%s", ta_error_message());
    }
    qsort(groups, LEAK_GROUPS, sizeof *groups, largest_first);
    size_t unshown_bytes = 0;
    for (size_t i = 0; i < LEAK_GROUPS && groups[i].buffers > 0; i++) {
        if (i < LEAK_GROUPS_SHOWN) {
            say("leak: %s in %zu buffer%s never freed, allocated by %s",
                ta_format_size(groups[i].bytes).text, groups[i].buffers,
                groups[i].buffers == 1 ? "" : "s", groups[i].op);
        } else {
            unshown_bytes += groups[i].bytes;
        }
    }
    if (unshown_bytes > 0) {
        say("leak: %s more, allocated by other ops", ta_format_size(unshown_bytes).text);
    }
}

/* ---- The guard ---- */

/* Faults are printed at once, since the program may not survive them. */
static void on_fault(void *Py_UNUSED(context), const ta_fault *fault) {
    if (fault->kind == TA_FAULT_LEAK) {
        add_leak(fault);
    } else if (fault_count++ < FAULTS_SHOWN) {
        say("%s", fault->message);
    }
}

ta_allocator *new_guard(ta_allocator *pool) {
    ta_guard_options options = TA_GUARD_OPTIONS_INIT;
    options.on_fault = on_fault;
    return ta_guard_new(pool, &options);
}

void check_guard_at_exit(ta_allocator *in_use) { guard = in_use; }

static PyObject *finish_guard(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    if (guard && !finished_in) {
        finished_in = getpid();
        if (ta_guard_check(guard) == TA_ERROR_OUT_OF_MEMORY) {
            say("%s", ta_error_message());
        }
        size_t count = fault_count;
        say("%zu fault%s found%s", count, count == 1 ? "" : "s",
            count > FAULTS_SHOWN ? ", of which the first are shown" : "");
        /* Until Python has dropped the script's variables, every tensor would look like a leak. */
        if (Py_AtExit(report_leaks) != 0) {
            say("leaks cannot be reported: Python has no room for another exit function");
        }
    }
    return PyLong_FromSize_t(fault_count);
}

PyMethodDef guard_functions[] = {
    {"finish_guard", finish_guard, METH_NOARGS, NULL},
    {0},
};
