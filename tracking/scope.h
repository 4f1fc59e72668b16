/* Each thread's stack of open scopes. All of these need the profiler's lock. */
#ifndef TRACKING_SCOPE_H
#define TRACKING_SCOPE_H

#include "tracking/profiler.h"

/* This thread's innermost open scope in an active profile, or NULL. */
struct scope *current_scope(const ta_profile *profile);

/* Empties the stack of every thread. In a forked child it keeps this thread's, the only one that
 * is left. Handles stay valid. */
void scope_stacks_clear(bool forked);

/* Takes the scopes of a profile that has ended out of every thread's stack, so that the next one in
 * its column does not take them for its own. */
void scope_stacks_forget(const ta_profile *ended);

/* For when the last active profile has ended. */
void scope_free_spare_handles(void);

#endif
