#include "alloc/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <tensalloc/size.h>

enum { MESSAGE_SIZE = 1024 };

static _Thread_local struct {
    ta_error code;
    unsigned serial;
    char message[MESSAGE_SIZE];
} last_error;

ta_error ta_error_code(void) { return last_error.code; }

const char *ta_error_message(void) { return last_error.message; }

ta_error ta_set_error(ta_error code, const char *format, ...) {
    /* The old message may be one of the arguments, so the new one is formatted elsewhere first. */
    char message[MESSAGE_SIZE] = "";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_error.message, message, sizeof message);
    last_error.code = code;
    last_error.serial++;
    return code;
}

void error_clear(void) {
    last_error.code = TA_OK;
    last_error.message[0] = '\0';
}

unsigned error_serial(void) { return last_error.serial; }

void *error_out_of_memory(size_t size, const char *cause) {
    ta_set_error(TA_ERROR_OUT_OF_MEMORY, "out of memory: cannot allocate %s (%zu bytes): %s",
                 ta_format_size(size).text, size, cause);
    return NULL;
}

ta_error error_null_argument(const char *function, const char *argument) {
    return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "%s: the %s is NULL", function, argument);
}
