/* Public structs that start with their own size, so that they can grow between releases. */
#ifndef ALLOC_SIZED_STRUCT_H
#define ALLOC_SIZED_STRUCT_H

#include <stddef.h>
#include <tensalloc/error.h>

/* The bytes of a struct up to the end of `field`. */
#define SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

struct struct_layout {
    const char *name;
    size_t first_size; /* its size in the first release; nothing smaller is valid */
    size_t size;       /* its size in this release */
};

/* Copies the caller's struct over `ours`, which holds the defaults for fields that an older caller
 * lacks. A newer caller's extra fields are refused unless they are zero. */
ta_error sized_struct_read(const struct struct_layout *layout, void *ours, const void *theirs);

/* Fills the caller's struct as far as its size says, with zeros past the fields that we know. */
ta_error sized_struct_write(const struct struct_layout *layout, void *theirs, const void *ours);

#endif
