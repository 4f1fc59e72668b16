#include "text.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

/* ---- Writing ---- */

void append_bytes(struct text *text, const char *bytes, size_t size) {
    if (size <= LONGEST_TEXT - text->size) {
        memcpy(text->bytes + text->size, bytes, size);
        text->size += size;
    }
}

static void append_digits(struct text *text, unsigned number, unsigned base) {
    char digits[10];
    size_t start = sizeof digits;
    do {
        digits[--start] = "0123456789abcdef"[number % base];
        number /= base;
    } while (number > 0);
    append_bytes(text, digits + start, sizeof digits - start);
}

void append_number(struct text *text, int number) {
    append_bytes(text, "-", number < 0);
    append_digits(text, number < 0 ? -(unsigned)number : (unsigned)number, 10);
}

static void append_character(struct text *text, Py_UCS4 character) {
    if (character >= 0xd800 && character <= 0xdfff) {
        append_bytes(text, "\\u", 2);
        append_digits(text, character, 16);
        return;
    }
    static const uint8_t first_byte[] = {0, 0, 0xc0, 0xe0, 0xf0}; /* by the size in UTF-8 */
    size_t size = 1 + (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    uint8_t bytes[4];
    for (size_t at = size - 1; at > 0; at--, character >>= 6) {
        bytes[at] = 0x80 | (character & 0x3f);
    }
    bytes[0] = first_byte[size] | character;
    append_bytes(text, (const char *)bytes, size);
}

void append_str(struct text *text, PyObject *str, Py_ssize_t start) {
    for (Py_ssize_t at = start, end = PyUnicode_GetLength(str); at < end; at++) {
        append_character(text, PyUnicode_ReadChar(str, at));
    }
}

/* ---- The table of lasting texts ----
 * Each change becomes visible through one atomic write. So the table needs no lock, and a forked
 * child never finds it half changed. It uses mmap, because malloc may be the caller. */

enum { CHUNK_SIZE = 256 << 10, MOST_CHUNKS = 256, BUCKETS = 8192 };

struct kept {
    const struct kept *next;
    size_t size;
    char bytes[];
};

static _Atomic(const struct kept *) buckets[BUCKETS];
static _Atomic(char *) chunks[MOST_CHUNKS];
static atomic_size_t used; /* bytes, counted through all the chunks */

static char *chunk_at(size_t index) {
    char *known = chunks[index];
    if (known) {
        return known;
    }
    int callers_errno = errno;
    char *made = mmap(NULL, CHUNK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made != MAP_FAILED && !atomic_compare_exchange_strong(&chunks[index], &known, made)) {
        munmap(made, CHUNK_SIZE);
    }
    errno = callers_errno;
    return chunks[index];
}

/* Returns zeroed memory for a text and its terminator, or NULL. */
static struct kept *make_room(size_t text_size) {
    size_t size = (sizeof(struct kept) + text_size + 1 + 7) & ~(size_t)7;
    size_t start;
    do {
        start = atomic_fetch_add(&used, size);
    } while (start % CHUNK_SIZE + size > CHUNK_SIZE);
    char *chunk = start / CHUNK_SIZE < MOST_CHUNKS ? chunk_at(start / CHUNK_SIZE) : NULL;
    return chunk ? (struct kept *)(chunk + start % CHUNK_SIZE) : NULL;
}

/* Two threads that bring the same new text at once may each keep a copy, which does no harm. */
const char *lasting_text(const struct text *text) {
    size_t hash = 0;
    for (size_t at = 0; at < text->size; at++) {
        hash = hash * 131 + (uint8_t)text->bytes[at];
    }
    _Atomic(const struct kept *) *bucket = &buckets[hash % BUCKETS];
    const struct kept *first = *bucket;
    for (const struct kept *kept = first; kept; kept = kept->next) {
        if (kept->size == text->size && memcmp(kept->bytes, text->bytes, text->size) == 0) {
            return kept->bytes;
        }
    }
    struct kept *fresh = make_room(text->size);
    if (!fresh) {
        return "(other)";
    }
    fresh->size = text->size;
    memcpy(fresh->bytes, text->bytes, text->size);
    do {
        fresh->next = first;
    } while (!atomic_compare_exchange_weak(bucket, &first, fresh));
    return fresh->bytes;
}
