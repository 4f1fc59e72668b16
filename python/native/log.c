/* TENSALLOC_LOG: the file that logs the allocators that adapters share. */
#include "native.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static const char *path;
static FILE *file; /* never closed: tensors are freed to the very end */
static int open_error;

static void report_loss(void) {
    if (ferror(file)) {
        (void)fputs("tensalloc: TENSALLOC_LOG lacks lines that could not be written\n", stderr);
    }
}

static void open_log(void) {
    const char *value = getenv("TENSALLOC_LOG");
    if (!value || !value[0]) {
        return;
    }
    path = strdup(value);
    /* Appended to, a line at a time, so that the processes of a job can share it. */
    file = fopen(value, "ae");
    open_error = file ? 0 : errno;
    if (file) {
        (void)setvbuf(file, NULL, _IOLBF, 0);
        (void)atexit(report_loss);
    }
}

ta_allocator *logged_if_asked(ta_allocator *base) {
    pthread_once(&once, open_log);
    if (open_error) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT, "TENSALLOC_LOG: cannot write '%s': %s",
                     path ? path : "", strerror(open_error));
        return NULL;
    }
    return file ? ta_logged_new(base, file) : ta_retain(base);
}
