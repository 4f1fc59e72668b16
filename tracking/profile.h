/* The life of a profile. The rest of it is public: see tensalloc/profiler.h. */
#ifndef TRACKING_PROFILE_H
#define TRACKING_PROFILE_H

#include "tracking/profiler.h"

/* An empty profile that is not active, for ta_profile_free. NULL with the error set. */
ta_profile *profile_new(void);

#endif
