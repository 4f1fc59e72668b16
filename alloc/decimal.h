/* Decimal numbers in text, read exactly and whatever the locale. */
#ifndef ALLOC_DECIMAL_H
#define ALLOC_DECIMAL_H

#include <stdbool.h>
#include <stdint.h>

/* The number whole + fraction / scale, where `scale` is a power of ten. */
struct decimal {
    uint64_t whole; /* UINT64_MAX if it does not fit */
    uint64_t fraction;
    uint64_t scale;
};

/* Reads "12", "1.5" or ".5" and the blanks around it, and moves `*text` past them. If no number
 * is there, it returns false and changes nothing. */
bool decimal_read(const char **text, struct decimal *number);

#endif
