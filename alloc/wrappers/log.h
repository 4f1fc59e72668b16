#ifndef ALLOC_LOG_H
#define ALLOC_LOG_H

/* Makes logs name this thread's requests `op`, which is not copied, with or without a profile; NULL
 * ends that. Returns the name that it replaces. */
const char *log_name_op(const char *op);

#endif
