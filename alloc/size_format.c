/* Writing a size as text. Error messages contain sizes, so nothing here may record an error. */
#include "alloc/compiler.h"

#include <stdio.h>
#include <tensalloc/size.h>

__extension__ typedef unsigned __int128 wide;

ta_size_text ta_format_size(size_t bytes) {
    ta_size_text result;
    if (bytes < KIB) {
        (void)snprintf(result.text, sizeof result.text, "%zu B", bytes);
        return result;
    }
    /* The unit is chosen after rounding, so that 1 MiB less a byte is not "1024.0 KiB". */
    const char *prefix = "KMGTPE";
    wide tenths = ((wide)bytes * 10 + KIB / 2) / KIB;
    for (wide unit = MIB; tenths >= 10 * (wide)KIB; unit *= KIB, prefix++) {
        tenths = ((wide)bytes * 10 + unit / 2) / unit;
    }
    (void)snprintf(result.text, sizeof result.text, "%u.%u %ciB", (unsigned short)tenths / 10U,
                   (unsigned short)tenths % 10U, *prefix);
    return result;
}
