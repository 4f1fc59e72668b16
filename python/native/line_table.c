#include "line_table.h"

/* The table is made of pairs: a length in bytes, and a signed change of line. */
int line_offset_in_3_10(const uint8_t *table, size_t size, size_t index) {
    enum { WITHOUT_LINE = -128 };
    unsigned offset = 0;
    for (size_t at = 0, covered = 0; at + 1 < size && covered <= 2 * index; at += 2) {
        int change = table[at + 1] < 128 ? table[at + 1] : table[at + 1] - 256;
        offset += change == WITHOUT_LINE ? 0 : (unsigned)change;
        covered += table[at];
    }
    return (int)offset;
}

/* A number has six bits in each byte, lowest first, and bit 6 says that more follow. The lowest bit
 * of the whole is its sign. */
static unsigned signed_number(const uint8_t *bytes, size_t size) {
    unsigned number = 0;
    for (size_t at = 0; at < size && 6 * at < 32; at++) {
        number |= (bytes[at] & 63U) << 6 * at;
        if (!(bytes[at] & 64)) {
            break;
        }
    }
    return number & 1 ? -(number >> 1) : number >> 1;
}

/* An entry begins with a byte that has bit 7 set, then four bits for its form, then three for its
 * length less one. Its other bytes have bit 7 clear, and are mostly columns. */
int line_offset_since_3_11(const uint8_t *table, size_t size, size_t index) {
    enum { SAME_LINE = 10, NEXT_LINE, LINE_AFTER_NEXT, WITHOUT_COLUMNS, LONG_FORM };
    unsigned offset = 0;
    for (size_t at = 0, covered = 0; at < size && covered <= index; at++) {
        if (!(table[at] & 128)) {
            continue;
        }
        unsigned form = table[at] >> 3 & 15;
        if (form == NEXT_LINE || form == LINE_AFTER_NEXT) {
            offset += form - SAME_LINE;
        } else if (form == WITHOUT_COLUMNS || form == LONG_FORM) {
            offset += signed_number(table + at + 1, size - at - 1);
        }
        covered += (table[at] & 7) + 1;
    }
    return (int)offset;
}
