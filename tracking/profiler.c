#include "tracking/profiler.h"

struct lock profiler_lock = {.rank = RANK_PROFILER};
_Atomic uintptr_t profiler_holder;
_Atomic(ta_profile *) active_profile;

void *no_memory_for(const char *what) {
    ta_set_error(TA_ERROR_OUT_OF_MEMORY, "out of memory: no room for %s", what);
    return NULL;
}
