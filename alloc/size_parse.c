/* Reading a size from text. */
#include "alloc/decimal.h"
#include "alloc/error.h"

#include <string.h>
#include <tensalloc/size.h>

__extension__ typedef unsigned __int128 wide;

/* Moves past the next character if it is this lower-case letter, in either case. */
static bool take_letter(const char **text, char letter) {
    bool found = **text == letter || **text == letter - 'a' + 'A';
    *text += found;
    return found;
}

/* Returns the bytes in the unit that `text` names, or 0 if `text` is not just a unit. */
static uint64_t read_unit(const char *text) {
    unsigned power = 0;
    for (unsigned i = 0; i < 4 && power == 0; i++) {
        power = take_letter(&text, "kmgt"[i]) ? i + 1 : 0;
    }
    bool binary = power > 0 && take_letter(&text, 'i');
    bool decimal = take_letter(&text, 'b') && !binary;
    uint64_t unit = 1;
    while (power-- > 0) {
        unit *= decimal ? 1000 : 1024;
    }
    return text[strspn(text, " \t")] == '\0' ? unit : 0;
}

ta_error ta_parse_size(const char *text, size_t *bytes) {
    if (!text || !bytes) {
        return error_null_argument(__func__, text ? "result" : "text");
    }
    const char *rest = text;
    struct decimal number;
    uint64_t unit = decimal_read(&rest, &number) ? read_unit(rest) : 0;
    if (unit == 0) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                            "'%.64s' is not a size such as 4096, 512MiB or 1.5G", text);
    }
    wide total = (wide)number.whole * unit + (wide)number.fraction * unit / number.scale;
    if (total > PTRDIFF_MAX) {
        return ta_set_error(TA_ERROR_OVERFLOW, "the size '%.64s' overflows: the limit is 8 EiB",
                            text);
    }
    *bytes = (size_t)total;
    return TA_OK;
}
