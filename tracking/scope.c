/* Scope handles, and which scope each thread is in. */
#include "tracking/scope.h"

#include "alloc/error.h"
#include "alloc/hooks.h"
#include "alloc/os/os.h"
#include "tracking/clock.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* An entry on one thread's stack. It can leave from the middle, and by another thread's hand. */
struct ta_scope {
    struct scope *scope; /* retained */
    bool attached;       /* it joined the scope, and is not the one to close it */
    struct ta_scope *below;
    struct ta_scope **link; /* what points at it; NULL once off the stack */
};

struct stack {
    struct ta_scope *top;
    struct stack *next;
    struct stack **link;
    int thread; /* the kernel's id */
};

static struct stack *stacks;
static _Thread_local struct stack *own_stack;
/* The stack last used, and by whom. Thread-local storage costs a call in a shared library. */
static struct stack *last_stack;
static uintptr_t last_thread;
static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static bool has_exit_key;

static void unstack(ta_scope *handle) {
    *handle->link = handle->below;
    if (handle->below) {
        handle->below->link = handle->link;
    }
    handle->link = NULL;
}

static void clear_stack(struct stack *stack) {
    for (ta_scope *handle = stack->top; handle; handle = handle->below) {
        handle->link = NULL;
    }
    stack->top = NULL;
}

void scope_stacks_clear(bool forked) {
    last_thread = 0; /* in a child, a new thread can have the id of one that did not come along */
    for (struct stack *stack = stacks; stack; stack = stack->next) {
        if (forked && stack == own_stack) {
            stack->thread = gettid();
        } else {
            clear_stack(stack);
        }
    }
}

static void drop_stack(void *argument) {
    struct stack *stack = argument;
    profiler_enter();
    last_thread = 0;
    clear_stack(stack);
    *stack->link = stack->next;
    if (stack->next) {
        stack->next->link = stack->link;
    }
    profiler_leave();
    own_stack = NULL;
    free(stack);
}

static void make_exit_key(void) { has_exit_key = pthread_key_create(&exit_key, drop_stack) == 0; }

/* Call it without the lock. NULL on failure. */
static NOINLINE struct stack *make_stack(void) {
    pthread_once(&exit_key_once, make_exit_key);
    profiler_enter();
    struct stack *stack = has_exit_key ? calloc(1, sizeof *stack) : NULL;
    if (!stack || pthread_setspecific(exit_key, stack) != 0) {
        profiler_leave();
        free(stack);
        return NULL;
    }
    stack->thread = gettid();
    stack->next = stacks;
    stack->link = &stacks;
    if (stack->next) {
        stack->next->link = &stack->next;
    }
    stacks = stack;
    profiler_leave();
    return own_stack = stack;
}

/* This thread's, if it has one. With the lock held. */
static inline struct stack *find_stack(void) {
    if (UNLIKELY(last_thread != os_thread_id())) {
        last_stack = own_stack;
        last_thread = last_stack ? os_thread_id() : 0;
    }
    return last_stack;
}

/* An attached scope may have closed meanwhile, which leaves the thread in the ones around it. */
static struct scope *innermost(const struct stack *stack) {
    for (const ta_scope *handle = stack ? stack->top : NULL; handle; handle = handle->below) {
        struct scope *scope = scope_or_open_ancestor(handle->scope);
        if (scope) {
            return scope;
        }
    }
    return NULL;
}

struct scope *current_scope(void) { return innermost(find_stack()); }

/* Takes the lock. Returns this thread's stack if the active profile has a spare handle for it; or
 * NULL, with the error set if there is a profile. */
static inline struct stack *begin_push(void) {
    profiler_enter();
    struct stack *stack = find_stack();
    if (UNLIKELY(!stack)) {
        profiler_leave();
        stack = make_stack();
        profiler_enter();
    }
    ta_profile *profile = profile_now();
    if (!profile) {
        return NULL;
    }
    if (UNLIKELY(!profile->spare_handles)) {
        profile->spare_handles = calloc(1, sizeof(ta_scope));
    }
    return stack && profile->spare_handles ? stack : no_memory_for("a scope");
}

static inline ta_scope *take_spare_handle(struct scope *scope, bool attached) {
    ta_profile *profile = profile_now();
    ta_scope *handle = profile->spare_handles;
    profile->spare_handles = handle->below;
    scope_retain(scope);
    *handle = (ta_scope){.scope = scope, .attached = attached};
    return handle;
}

/* Puts the spare handle on the stack, unless there is no scope for it. Drops the lock. */
static inline ta_scope *finish_push(struct stack *stack, struct scope *scope, bool attached) {
    ta_scope *handle = NULL;
    if (scope) {
        handle = take_spare_handle(scope, attached);
        handle->below = stack->top;
        handle->link = &stack->top;
        if (handle->below) {
            handle->below->link = &handle->below;
        }
        stack->top = handle;
    }
    profiler_leave();
    return handle;
}

void scope_free_spare_handles(ta_profile *profile) {
    for (ta_scope *spare; (spare = profile->spare_handles); free(spare)) {
        profile->spare_handles = spare->below;
    }
}

static struct scope *open_scope(const struct stack *stack, const char *text, ta_scope_kind kind) {
    ta_profile *profile = profile_now();
    name_id name = places_name(&profile->analysis.places, text);
    struct scope *parent = innermost(stack);
    struct scope *scope =
        name == NO_NAME ? NULL : analysis_open(&profile->analysis, parent, name, kind);
    if (scope && UNLIKELY(profile->trace)) {
        clock_read_for_trace(profile);
        trace_write_thread(profile->trace, stack->thread);
        TRACE(profile, kind == TA_SCOPE_OP ? RECORD_OPEN_OP : RECORD_OPEN_USER, scope_field(parent),
              name);
    }
    return scope ? scope : no_memory_for("a scope");
}

ta_scope *ta_scope_begin(const char *name, ta_scope_kind kind) {
    if (!name) {
        error_null_argument(__func__, "name");
        return NULL;
    }
    if ((unsigned)kind > TA_SCOPE_OP) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT, "unknown scope kind %d", (int)kind);
        return NULL;
    }
    if (!profile_now()) {
        return NULL;
    }
    struct stack *stack = begin_push();
    return finish_push(stack, stack ? open_scope(stack, name, kind) : NULL, false);
}

ta_error ta_scope_label(ta_scope *scope, ta_label label, const char *text) {
    if (!text) {
        return error_null_argument(__func__, "text");
    }
    if (label == TA_LABEL_NONE || (unsigned)label > LABEL_KINDS) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "%d is not a label", (int)label);
    }
    if (!scope) {
        return TA_OK;
    }
    name_id id = LABEL_UNSET;
    profiler_enter();
    struct scope *labelled = scope->scope;
    if (labelled->open) {
        ta_profile *profile = profile_now();
        id = places_label(&profile->analysis.places, text);
        if (id != NO_NAME && id != labelled->site.labels[label - 1]) {
            scope_label(labelled, label, id);
            TRACE(profile, RECORD_LABEL, scope_field(labelled), label, id);
        }
    }
    profiler_leave();
    if (id == NO_NAME) {
        no_memory_for("a label");
        return TA_ERROR_OUT_OF_MEMORY;
    }
    return TA_OK;
}

ta_scope *ta_scope_attach(ta_scope *scope) {
    if (!scope) {
        return NULL;
    }
    struct stack *stack = begin_push();
    return finish_push(stack, stack ? scope_or_open_ancestor(scope->scope) : NULL, true);
}

ta_scope *ta_scope_current(void) {
    if (!profile_now()) {
        return NULL;
    }
    const struct stack *stack = begin_push();
    /* It goes on no stack, where it would make this thread look like a worker. */
    struct scope *scope = stack ? innermost(stack) : NULL;
    ta_scope *handle = scope ? take_spare_handle(scope, true) : NULL;
    profiler_leave();
    return handle;
}

/* The innermost scope of the only thread that is running an op of its own, or NULL. */
static struct scope *only_running_op(void) {
    struct scope *found = NULL;
    for (const struct stack *stack = stacks; stack; stack = stack->next) {
        const ta_scope *handle = stack->top;
        while (handle && !handle->attached) {
            handle = handle->below;
        }
        bool is_worker = handle != NULL;
        if (stack->top && !is_worker && scope_holder(stack->top->scope)->is_op) {
            if (found) {
                return NULL;
            }
            found = stack->top->scope;
        }
    }
    return found;
}

ta_scope *ta_scope_attach_running(void) {
    if (!profile_now()) {
        return NULL;
    }
    struct stack *stack = begin_push();
    return finish_push(stack, stack && !stack->top ? only_running_op() : NULL, true);
}

bool ta_in_op(void) {
    if (!profile_now()) {
        return false;
    }
    profiler_enter();
    const struct scope *scope = profile_now() ? current_scope() : NULL;
    bool in_op = scope && scope_holder(scope)->is_op;
    profiler_leave();
    return in_op;
}

void ta_scope_end(ta_scope *scope) {
    if (!scope) {
        return;
    }
    profiler_enter();
    if (scope->link) {
        unstack(scope);
    }
    ta_profile *profile = profile_now();
    if (profile && !scope->attached && scope->scope->open) {
        clock_read_for_trace(profile);
        analysis_close(&profile->analysis, scope->scope);
        TRACE(profile, RECORD_CLOSE, scope_field(scope->scope));
    }
    scope_release(profile ? &profile->analysis : NULL, scope->scope);
    if (profile) {
        scope->below = profile->spare_handles;
        profile->spare_handles = scope;
    } else {
        free(scope);
    }
    profiler_leave();
}

/* ---- What alloc/ asks ---- */

static void *begin_op(const char *name) { return ta_scope_begin(name, TA_SCOPE_OP); }

static void end_op(void *op) { ta_scope_end(op); }

static size_t describe_op(char *name, size_t size) {
    profiler_enter();
    const ta_profile *profile = profile_now();
    const struct scope *scope = profile ? current_scope() : NULL;
    const char *text =
        scope ? names_text(&profile->analysis.places.names, scope_holder(scope)->name) : "";
    (void)snprintf(name, size, "%s", text);
    size_t step = profile ? profile->analysis.steps + 1 : 0;
    profiler_leave();
    return step;
}

__attribute__((constructor)) static void install_hooks(void) {
    static const struct op_hooks hooks = {begin_op, end_op, describe_op};
    hooks_install_ops(&hooks);
}
