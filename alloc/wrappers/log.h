/* Lets ta_buffer_new tell the log which op a request is for. */
#ifndef ALLOC_WRAPPERS_LOG_H
#define ALLOC_WRAPPERS_LOG_H

/* From now on, logs show this thread's requests under `op`, even if no profile is active. NULL ends
 * that. The name is not copied. Returns the previous one, for the caller to restore. */
const char *log_name_op(const char *op);

#endif
