/* Failures. A call that fails returns NULL or a nonzero ta_error and records the cause for the
 * calling thread. As with errno, a call that succeeds need not clear the record. */
#ifndef TENSALLOC_ERROR_H
#define TENSALLOC_ERROR_H

#include <tensalloc/api.h>

/* Values never change. Later releases may add more. */
typedef enum ta_error {
    TA_OK = 0,
    TA_ERROR_OUT_OF_MEMORY = 1,    /* the system or an upstream allocator refused */
    TA_ERROR_OVERFLOW = 2,         /* a size is past PTRDIFF_MAX */
    TA_ERROR_INVALID_ARGUMENT = 3, /* a bad alignment, option, pointer or handle */
    TA_ERROR_UNSUPPORTED = 4,      /* this allocator cannot do that */
    TA_ERROR_INVALID_STATE = 5,    /* not now: a finished tracker, a second profile */
    TA_ERROR_NO_GPU = 6,           /* no driver, no device, or a build without CUDA */
    TA_ERROR_DRIVER = 7,           /* a driver call failed; a later one may work */
    TA_ERROR_DEVICE_LOST = 8,      /* a sticky CUDA error: only a new process can use the GPU */
    TA_ERROR_IO = 9,               /* a file could not be opened, read or written */
    TA_ERROR_BAD_FILE = 10,        /* a file is of another format, too new, or damaged */
} ta_error;

/* Why this thread's last failed call failed. */
TA_API ta_error ta_error_code(void);

/* The same as one line of text; "" with TA_OK. Valid until this thread's next call. */
TA_API const char *ta_error_message(void);

/* Records a failure, for allocators written outside the library, and returns `code`. The message
 * is formatted as by printf and cut at 1,023 bytes. ta_error_message() may be an argument. */
TA_API ta_error ta_set_error(ta_error code, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
