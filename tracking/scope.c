/* Scope handles, and which scope each thread is in. */
#include "tracking/scope.h"

#include "alloc/error.h"
#include "alloc/hooks.h"
#include "alloc/os/os.h"
#include "tracking/clock.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* An entry on one thread's stack. It can leave from the middle, and by another thread's hand. */
struct ta_scope {
    /* By the column of each profile; retained, or NULL. Those of an ended profile are closed. */
    struct scope *scopes[MAX_ACTIVE_PROFILES];
    unsigned count; /* of those that are not NULL */
    bool attached;  /* it joined the scopes, and is not the one to close them */
    struct ta_scope *below;
    struct ta_scope **link; /* what points at it; NULL once off the stack */
};

struct stack {
    struct ta_scope *top;
    struct stack *next;
    struct stack **link;
    int thread; /* the kernel's id */
};

static ta_scope *spare_handles; /* ended ones, which are reused while a profile is active */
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
            stack->thread = os_kernel_thread_id();
        } else {
            clear_stack(stack);
        }
    }
}

/* For a profile that has ended. */
static void drop_scope(ta_scope *handle, size_t column) {
    if (handle->scopes[column]) {
        scope_release(NULL, handle->scopes[column]);
        handle->scopes[column] = NULL;
        handle->count--;
    }
}

void scope_stacks_forget(const ta_profile *ended) {
    for (const struct stack *stack = stacks; stack; stack = stack->next) {
        for (ta_scope *handle = stack->top; handle; handle = handle->below) {
            drop_scope(handle, ended->column);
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
    stack->thread = os_kernel_thread_id();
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
static struct scope *innermost(const struct stack *stack, const ta_profile *profile) {
    for (const ta_scope *handle = stack ? stack->top : NULL; handle; handle = handle->below) {
        struct scope *scope = scope_or_open_ancestor(handle->scopes[profile->column]);
        if (scope) {
            return scope;
        }
    }
    return NULL;
}

struct scope *current_scope(const ta_profile *profile) { return innermost(find_stack(), profile); }

/* Takes the lock. Returns this thread's stack if a profile is active and there is a spare handle;
 * or NULL, with the error set if there is a profile. */
static inline struct stack *begin_push(void) {
    profiler_enter();
    struct stack *stack = find_stack();
    if (UNLIKELY(!stack)) {
        profiler_leave();
        stack = make_stack();
        profiler_enter();
    }
    if (!profile_now()) {
        return NULL;
    }
    if (UNLIKELY(!spare_handles)) {
        spare_handles = calloc(1, sizeof(ta_scope));
    }
    return stack && spare_handles ? stack : no_memory_for("a scope");
}

/* Gives a handle's scope in one profile, or NULL. */
typedef struct scope *scope_finder(ta_profile *profile, const struct stack *stack,
                                   const void *context);

/* Takes the spare handle, unless `stack` is NULL or no profile has a scope for it. */
static ALWAYS_INLINE ta_scope *take_spare_handle(const struct stack *stack, scope_finder *find,
                                                 const void *context, bool attached) {
    if (!stack) {
        return NULL;
    }
    ta_scope *handle = spare_handles;
    FOR_EACH_ACTIVE(profile) {
        struct scope *scope = find(profile, stack, context);
        if (scope) {
            scope_retain(scope);
            handle->scopes[profile->column] = scope;
            handle->count++;
        }
    }
    if (handle->count == 0) {
        return NULL;
    }
    spare_handles = handle->below;
    handle->attached = attached;
    return handle;
}

static ALWAYS_INLINE ta_scope *push(scope_finder *find, const void *context, bool attached) {
    struct stack *stack = begin_push();
    ta_scope *handle = take_spare_handle(stack, find, context, attached);
    if (handle) {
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

void scope_free_spare_handles(void) {
    for (ta_scope *spare; (spare = spare_handles); free(spare)) {
        spare_handles = spare->below;
    }
}

struct opening {
    const char *name;
    ta_scope_kind kind;
};

static inline struct scope *open_scope(ta_profile *profile, const struct stack *stack,
                                       const void *context) {
    const struct opening *opening = context;
    name_id name = places_name(&profile->analysis.places, opening->name);
    struct scope *parent = innermost(stack, profile);
    struct scope *scope =
        name == NO_NAME ? NULL : analysis_open(&profile->analysis, parent, name, opening->kind);
    if (scope && UNLIKELY(profile->trace)) {
        clock_read_for_trace(profile);
        trace_write_thread(profile->trace, stack->thread);
        TRACE(profile, opening->kind == TA_SCOPE_OP ? RECORD_OPEN_OP : RECORD_OPEN_USER,
              scope_field(parent), name);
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
    return profile_now() ? push(open_scope, &(struct opening){name, kind}, false) : NULL;
}

/* False if there is no memory. */
static bool label_in(ta_profile *profile, struct scope *scope, ta_label label, const char *text) {
    if (!scope || !scope->open) {
        return true;
    }
    name_id id = places_label(&profile->analysis.places, text);
    if (id != NO_NAME && id != scope->site.labels[label - 1]) {
        scope_label(scope, label, id);
        TRACE(profile, RECORD_LABEL, scope_field(scope), label, id);
    }
    return id != NO_NAME;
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
    bool labelled = true;
    profiler_enter();
    FOR_EACH_ACTIVE(profile) {
        labelled &= label_in(profile, scope->scopes[profile->column], label, text);
    }
    profiler_leave();
    if (!labelled) {
        no_memory_for("a label");
        return TA_ERROR_OUT_OF_MEMORY;
    }
    return TA_OK;
}

static struct scope *scope_of_handle(ta_profile *profile, const struct stack *stack,
                                     const void *handle) {
    (void)stack;
    return scope_or_open_ancestor(((const ta_scope *)handle)->scopes[profile->column]);
}

ta_scope *ta_scope_attach(ta_scope *scope) {
    return scope ? push(scope_of_handle, scope, true) : NULL;
}

static struct scope *scope_of_thread(ta_profile *profile, const struct stack *stack,
                                     const void *unused) {
    (void)unused;
    return innermost(stack, profile);
}

ta_scope *ta_scope_current(void) {
    if (!profile_now()) {
        return NULL;
    }
    /* It goes on no stack, where it would make this thread look like a worker. */
    ta_scope *handle = take_spare_handle(begin_push(), scope_of_thread, NULL, true);
    profiler_leave();
    return handle;
}

/* A thread may also have handles from before the profile began, which it does not see. */
static const ta_scope *first_seen_by(const ta_profile *profile, const ta_scope *handle) {
    while (handle && !handle->scopes[profile->column]) {
        handle = handle->below;
    }
    return handle;
}

/* The innermost scope of the only thread that is running an op of its own. NULL if there is no such
 * thread, or if this one has a scope open. */
static struct scope *only_running_op(ta_profile *profile, const struct stack *own,
                                     const void *unused) {
    (void)unused;
    if (first_seen_by(profile, own->top)) {
        return NULL;
    }
    struct scope *found = NULL;
    for (const struct stack *stack = stacks; stack; stack = stack->next) {
        const ta_scope *top = first_seen_by(profile, stack->top);
        const ta_scope *handle = top;
        while (handle && !handle->attached) {
            handle = first_seen_by(profile, handle->below);
        }
        bool is_worker = handle != NULL;
        if (top && !is_worker && scope_holder(top->scopes[profile->column])->is_op) {
            if (found) {
                return NULL;
            }
            found = top->scopes[profile->column];
        }
    }
    return found;
}

ta_scope *ta_scope_attach_running(void) {
    return profile_now() ? push(only_running_op, NULL, true) : NULL;
}

bool ta_in_op(void) {
    if (!profile_now()) {
        return false;
    }
    profiler_enter();
    const struct scope *scope = profile_now() ? current_scope(profile_now()) : NULL;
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
    FOR_EACH_ACTIVE(profile) {
        struct scope *ending = scope->scopes[profile->column];
        if (UNLIKELY(!ending)) {
            continue;
        }
        if (!scope->attached && ending->open) {
            clock_read_for_trace(profile);
            analysis_close(&profile->analysis, ending);
            TRACE(profile, RECORD_CLOSE, scope_field(ending));
        }
        scope_release(&profile->analysis, ending);
        scope->scopes[profile->column] = NULL;
        scope->count--;
    }
    for (size_t column = 0; UNLIKELY(scope->count > 0); column++) {
        drop_scope(scope, column);
    }
    if (profile_now()) {
        scope->below = spare_handles;
        spare_handles = scope;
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
    const struct scope *scope = profile ? current_scope(profile) : NULL;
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
