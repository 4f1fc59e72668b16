#include "alloc/sized_struct.h"

#include "alloc/compiler.h"

#include <assert.h>
#include <string.h>

/* A larger struct_size is more likely to be uninitialised than to come from a later release. */
enum { LARGEST_STRUCT = 4096 };

static ta_error read_size(const struct struct_layout *layout, const void *theirs, size_t *size) {
    assert(sizeof *size <= layout->first_size && layout->first_size <= layout->size);
    if (!theirs) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "the %s is NULL", layout->name);
    }
    memcpy(size, theirs, sizeof *size);
    if (*size < layout->first_size || *size > LARGEST_STRUCT) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "struct_size is %zu: set it to sizeof(%s)",
                            *size, layout->name);
    }
    return TA_OK;
}

/* Copies the fields that both sides know, leaving each side's size field alone. */
static void copy_fields(void *to, const void *from, size_t size) {
    size_t skip = sizeof(size_t);
    memcpy((char *)to + skip, (const char *)from + skip, excess_over(size, skip));
}

ta_error sized_struct_read(const struct struct_layout *layout, void *ours, const void *theirs) {
    size_t size = 0;
    ta_error error = read_size(layout, theirs, &size);
    if (error) {
        return error;
    }
    for (size_t i = layout->size; i < size; i++) {
        if (((const char *)theirs)[i] != 0) {
            return ta_set_error(TA_ERROR_UNSUPPORTED,
                                "this %s sets fields from a later release of tensalloc",
                                layout->name);
        }
    }
    copy_fields(ours, theirs, min_size(size, layout->size));
    return TA_OK;
}

ta_error sized_struct_write(const struct struct_layout *layout, void *theirs, const void *ours) {
    size_t size = 0;
    ta_error error = read_size(layout, theirs, &size);
    if (error) {
        return error;
    }
    size_t known = min_size(size, layout->size);
    copy_fields(theirs, ours, known);
    memset((char *)theirs + known, 0, size - known);
    return TA_OK;
}
