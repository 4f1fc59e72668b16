/* Holds a declaration of ours against a framework's. */
#ifndef TESTS_FRAMEWORKS_PROGRAMS_LAYOUT_H
#define TESTS_FRAMEWORKS_PROGRAMS_LAYOUT_H

#include <stddef.h>

#define SAME_VALUE(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)
#define SAME_SIZE(ours, theirs) SAME_VALUE(sizeof(ours), sizeof(theirs))
#define SAME_FIELD(ours, theirs, field)                                                            \
    SAME_VALUE(offsetof(ours, field), offsetof(theirs, field));                                    \
    SAME_SIZE(__typeof__(((ours *)0)->field), __typeof__(((theirs *)0)->field))

#endif
