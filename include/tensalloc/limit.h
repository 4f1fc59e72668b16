/* The limit: a wrapper that caps the requested bytes of its live buffers. */
#ifndef TENSALLOC_LIMIT_H
#define TENSALLOC_LIMIT_H

#include <tensalloc/allocator.h>

/* Asked to free at least `missing_bytes` of the limit's buffers. True has the request tried again,
 * and false has it refused.
 *
 * It runs on the requesting thread, on several at once, with no lock held, and may use the limit.
 * It is called at most 16 times for a request, and never for one that it makes itself or that is
 * larger than the whole limit. */
typedef bool (*ta_make_room)(void *context, size_t missing_bytes);

/* Retains `upstream`, which may be of any kind. `make_room` may be NULL. NULL on failure.
 *
 * The upstream never holds more than `max_bytes` for the limit, even for a moment. A request is
 * refused, with TA_ERROR_OUT_OF_MEMORY, only if it does not fit beside the live buffers. If that
 * depends on a call that another thread is making to the upstream, the request waits for that call.
 * So do not allocate from a limit while holding a lock that the upstream, or one of its callbacks,
 * takes. A request from inside such a callback may be refused instead of waiting. */
TA_API ta_allocator *ta_limit_new(ta_allocator *upstream, size_t max_bytes, ta_make_room make_room,
                                  void *context);

/* These two take a limit, or wrappers over one, and use the outermost limit that they find. */

/* Applies to later requests. Live buffers stay, even if they come to more than `max_bytes`. */
TA_API ta_error ta_limit_set(ta_allocator *limit, size_t max_bytes);

/* The requested bytes of the live buffers. On failure `*bytes` is unchanged. */
TA_API ta_error ta_limit_used(ta_allocator *limit, size_t *bytes);

#endif
