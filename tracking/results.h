#ifndef TRACKING_RESULTS_H
#define TRACKING_RESULTS_H

#include "tracking/profiler.h"

/* The text of ta_trace_follower_json, for a profile that is not the active one. NULL with the
 * error set. */
char *profile_current_json(const ta_profile *profile, bool is_over);

#endif
