/* The limit counts two kinds of bytes. Live bytes are in the caller's buffers. Pending bytes are
 * those that the upstream is allocating or freeing at this moment, with no lock held.
 *
 * Both kinds count against the limit, so it is never exceeded. But a request that only pending
 * bytes keep out waits for them instead of failing: the upstream may yet refuse the other request,
 * and that should not make this one fail too. */
#include "alloc/error.h"
#include "alloc/os/listed_lock.h"
#include "alloc/wrappers/core.h"

#include <stdio.h>
#include <stdlib.h>
#include <tensalloc/limit.h>
#include <tensalloc/size.h>

enum { MAX_CALLBACKS = 16 };

struct limit {
    struct wrapper wrapper;
    ta_make_room make_room;
    void *context;
    size_t serial; /* in order of creation, so it is higher than that of any limit beneath */
    struct listed_lock listed;
    size_t max_bytes;
    size_t live_bytes;
    size_t pending_bytes;
};

/* A call from a limit to its upstream or its callback that has not returned yet. Either may call a
 * limit again, so each thread keeps a stack of them. */
struct open_call {
    const struct limit *limit;
    size_t pending_bytes; /* 0 for the callback */
    const struct open_call *outer;
};

static _Thread_local const struct open_call *innermost;

static inline struct limit *as_limit(ta_allocator *self) { return (struct limit *)self; }

static inline void begin_call(struct open_call *call, const struct limit *limit, size_t bytes) {
    *call = (struct open_call){limit, bytes, innermost};
    innermost = call;
}

static inline void end_call(const struct open_call *call) {
    assert(innermost == call);
    innermost = call->outer;
}

static size_t own_pending_bytes(const struct limit *limit) {
    size_t bytes = 0;
    for (const struct open_call *call = innermost; call; call = call->outer) {
        bytes += call->limit == limit ? call->pending_bytes : 0;
    }
    return bytes;
}

/* A thread may wait at a limit only if it is older than every limit where the thread has pending
 * bytes. Like a lock order, this keeps a thread from waiting for itself, and two threads from
 * waiting for each other. */
static bool may_wait_for(const struct limit *limit) {
    const struct open_call *call = innermost;
    while (call && (call->pending_bytes == 0 || call->limit->serial > limit->serial)) {
        call = call->outer;
    }
    return call == NULL;
}

static bool is_reentered(const struct limit *limit) {
    const struct open_call *call = innermost;
    while (call && call->limit != limit) {
        call = call->outer;
    }
    return call != NULL;
}

/* Runs in a forked child. The other threads do not exist there, so nothing would ever clear their
 * pending bytes. */
static void forget_other_threads(void *owner) {
    struct limit *limit = owner;
    limit->pending_bytes = own_pending_bytes(limit);
}

/* ---- Allocating ---- */

/* The limit's figures at the moment when a request did not fit. */
struct shortage {
    size_t max_bytes;
    size_t used_bytes;
};

/* Adds `size` to the pending bytes if it fits, waiting for other threads where that may help.
 * Otherwise it fills in `shortage` and returns false. */
static inline bool reserve(struct limit *limit, size_t size, struct shortage *shortage) {
    for (unsigned attempt = 0;; attempt++) {
        lock_acquire(&limit->listed.lock);
        size_t max_bytes = limit->max_bytes;
        size_t live = limit->live_bytes;
        size_t taken = live + limit->pending_bytes;
        bool fits = size <= excess_over(max_bytes, taken);
        limit->pending_bytes += fits ? size : 0;
        lock_release(&limit->listed.lock);
        if (LIKELY(fits)) {
            return true;
        }
        *shortage = (struct shortage){max_bytes, may_wait_for(limit) ? live : taken};
        if (size > excess_over(max_bytes, shortage->used_bytes)) {
            return false;
        }
        back_off(attempt);
    }
}

/* Asks the callback to free memory until `size` fits. If it never does, this sets the error. */
static NOINLINE bool make_room_and_reserve(struct limit *limit, size_t size,
                                           struct shortage shortage) {
    unsigned callbacks_left = limit->make_room && !is_reentered(limit) ? MAX_CALLBACKS : 0;
    for (; callbacks_left > 0 && size <= shortage.max_bytes; callbacks_left--) {
        struct open_call call;
        begin_call(&call, limit, 0);
        bool retry =
            limit->make_room(limit->context, shortage.used_bytes - (shortage.max_bytes - size));
        end_call(&call);
        if (!retry) {
            break;
        }
        if (reserve(limit, size, &shortage)) {
            return true;
        }
    }
    char cause[160];
    (void)snprintf(cause, sizeof cause, "the limit is %s (%zu bytes) and %s (%zu bytes) is in use",
                   ta_format_size(shortage.max_bytes).text, shortage.max_bytes,
                   ta_format_size(shortage.used_bytes).text, shortage.used_bytes);
    error_out_of_memory(size, cause);
    return false;
}

static inline void drop_pending(struct limit *limit, size_t bytes) {
    lock_acquire(&limit->listed.lock);
    assert(limit->pending_bytes >= bytes);
    limit->pending_bytes -= bytes;
    lock_release(&limit->listed.lock);
}

static ALWAYS_INLINE void *allocate(struct limit *limit, size_t size, size_t alignment,
                                    ta_stream stream, bool zeroed) {
    struct shortage shortage;
    if (UNLIKELY(!reserve(limit, size, &shortage)) &&
        !make_room_and_reserve(limit, size, shortage)) {
        return NULL;
    }
    struct open_call call;
    begin_call(&call, limit, size);
    void *ptr = wrapper_request(&limit->wrapper, size, alignment, stream, zeroed);
    bool recorded = wrapper_admit_and_lock(&limit->wrapper, ptr, size, stream) != NULL;
    end_call(&call);
    if (UNLIKELY(!recorded)) {
        drop_pending(limit, size);
        return NULL;
    }
    assert(limit->pending_bytes >= size);
    limit->pending_bytes -= size;
    limit->live_bytes += size;
    lock_release(&limit->listed.lock);
    return ptr;
}

/* ---- The slots ---- */

static void *limit_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    return allocate(as_limit(self), size, alignment, stream, false);
}

static void *limit_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    return allocate(as_limit(self), size, alignment, TA_STREAM_NONE, true);
}

static void limit_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    struct limit *limit = as_limit(self);
    struct buffer buffer;
    if (UNLIKELY(!wrapper_remove_and_lock(&limit->wrapper, ptr, &buffer))) {
        return;
    }
    assert(limit->live_bytes >= buffer.requested);
    limit->live_bytes -= buffer.requested;
    limit->pending_bytes += buffer.requested;
    lock_release(&limit->listed.lock);
    struct open_call call;
    begin_call(&call, limit, buffer.requested);
    wrapper_give_back(&limit->wrapper, ptr, stream);
    end_call(&call);
    drop_pending(limit, buffer.requested);
}

static void count_resize(struct wrapper *wrapper, struct buffer *buffer, size_t requested,
                         size_t allocated) {
    (void)allocated;
    struct limit *limit = as_limit(&wrapper->base);
    size_t growth = excess_over(requested, buffer->requested);
    assert(limit->pending_bytes >= growth && limit->live_bytes >= buffer->requested);
    limit->pending_bytes -= growth;
    limit->live_bytes += requested - buffer->requested;
}

/* Only the growth has to fit. If it does not, ta_realloc falls back to allocating a new buffer, and
 * that is where the callback is asked for room or the error is set. */
static void *limit_resize(ta_allocator *self, void *ptr, struct resize request) {
    struct limit *limit = as_limit(self);
    size_t old_size = records_size_of(&limit->wrapper.records, ptr);
    size_t growth = excess_over(request.size, old_size);
    struct shortage shortage;
    if (old_size == 0 || !reserve(limit, growth, &shortage)) {
        return NULL;
    }
    struct open_call call;
    begin_call(&call, limit, growth);
    void *resized = wrapper_resize(&limit->wrapper, ptr, request, count_resize);
    end_call(&call);
    if (!resized) {
        drop_pending(limit, growth);
    }
    return resized;
}

static void limit_destroy(ta_allocator *self) {
    listed_lock_destroy(&as_limit(self)->listed);
    wrapper_destroy(self);
}

static const struct allocator_ops limit_ops = {
    WRAPPER_QUERY_OPS,
    .allocate = limit_allocate,
    .deallocate = limit_deallocate,
    .allocate_zeroed = limit_allocate_zeroed,
    .resize = limit_resize,
    .destroy = limit_destroy,
};

ta_allocator *ta_limit_new(ta_allocator *upstream, size_t max_bytes, ta_make_room make_room,
                           void *context) {
    if (!upstream) {
        error_null_argument(__func__, "upstream");
        return NULL;
    }
    struct limit *limit = malloc(sizeof *limit);
    if (!limit) {
        return error_out_of_memory(sizeof *limit, "no room for a limit");
    }
    static atomic_size_t made;
    *limit = (struct limit){
        .make_room = make_room, .context = context, .serial = made++, .max_bytes = max_bytes};
    wrapper_init(&limit->wrapper, &limit_ops, "limit", upstream, &limit->listed.lock);
    listed_lock_init(&limit->listed, forget_other_threads, limit);
    return &limit->wrapper.base;
}

ta_error ta_limit_set(ta_allocator *limit, size_t max_bytes) {
    struct limit *found = as_limit(allocator_find_layer(limit, &limit_ops, "limit", __func__));
    if (!found) {
        return ta_error_code();
    }
    lock_acquire(&found->listed.lock);
    found->max_bytes = max_bytes;
    lock_release(&found->listed.lock);
    return TA_OK;
}

ta_error ta_limit_used(ta_allocator *limit, size_t *bytes) {
    struct limit *found = as_limit(allocator_find_layer(limit, &limit_ops, "limit", __func__));
    if (!found) {
        return ta_error_code();
    }
    if (!bytes) {
        return error_null_argument(__func__, "result");
    }
    lock_acquire(&found->listed.lock);
    *bytes = found->live_bytes;
    lock_release(&found->listed.lock);
    return TA_OK;
}
