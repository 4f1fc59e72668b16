/* Recording failures. The record belongs to the calling thread, and none of these calls locks. */
#ifndef ALLOC_ERROR_H
#define ALLOC_ERROR_H

#include <stddef.h>
#include <tensalloc/error.h>

/* Resets the code to TA_OK and the message to "". */
void error_clear(void);

/* Changes whenever this thread records an error, so a caller can tell whether a callee did. */
unsigned error_serial(void);

/* Records "out of memory: cannot allocate SIZE: `cause`" and returns NULL. */
void *error_out_of_memory(size_t size, const char *cause);

/* Records that `argument` of `function` is NULL. */
ta_error error_null_argument(const char *function, const char *argument);

#endif
