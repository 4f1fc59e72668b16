/* Reading and checking a pool's options. A failure names the bad field or variable. */
#ifndef ALLOC_POOL_OPTIONS_H
#define ALLOC_POOL_OPTIONS_H

#include <tensalloc/host.h>

/* Copies and checks a caller's options. */
ta_error pool_options_read(ta_pool_options *ours, const ta_pool_options *theirs);
ta_error pool_options_write(ta_pool_options *theirs, const ta_pool_options *ours);
/* Reads TENSALLOC_PAGE_MOVES, which every pool obeys. */
ta_error pool_moves_from_environment(bool *allowed);
/* Overrides `options` with the TENSALLOC_* variables that are set. */
ta_error pool_options_from_environment(ta_pool_options *options);

#endif
