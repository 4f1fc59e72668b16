#include "alloc/wrappers/guard/block.h"

#include "alloc/compiler.h"

#include <assert.h>
#include <string.h>

/* A byte's value in a pattern depends only on its address modulo eight, so any range can be filled
 * or checked by itself. */

/* NaN in every float format of 16 bits and up, and far out of range as an index or a pointer. */
static const uint64_t NEW = UINT64_C(0x7fff7fff7fff7fff);
/* NaN in the same formats. Arithmetic leaves the bits of a quiet NaN unchanged, which would hide
 * `x += 1` on freed memory. So this is a signalling NaN where it can be: in f64, and in some of the
 * f32 and bf16 values that it spans. */
static const uint64_t FREED = UINT64_C(0x7ff57fa57fa57fa5);
/* Red zones need not be NaN. This is a tiny number in each format, so arithmetic changes it. */
static const uint64_t RED = UINT64_C(0xa5a5a5a5a5a5a5a5);

enum { PERIOD = sizeof(uint64_t), COPY_BYTES = 16 * KIB };

static char pattern_at(const char *address, uint64_t pattern) {
    return ((const char *)&pattern)[(uintptr_t)address % PERIOD];
}

static void fill(char *start, size_t size, uint64_t pattern) {
    size_t done = min_size(size, PERIOD);
    for (size_t i = 0; i < done; i++) {
        start[i] = pattern_at(start + i, pattern);
    }
    while (done < size) {
        size_t bytes = min_size(min_size(done, COPY_BYTES), size - done);
        memcpy(start + done, start, bytes);
        done += bytes;
    }
}

static bool is_intact(const char *start, size_t size, uint64_t pattern) {
    for (size_t i = 0; i < min_size(size, PERIOD); i++) {
        if (start[i] != pattern_at(start + i, pattern)) {
            return false;
        }
    }
    return size <= PERIOD || memcmp(start, start + PERIOD, size - PERIOD) == 0;
}

static uint64_t pattern_under(ta_fault_kind kind) {
    return kind == TA_FAULT_WRITE_AFTER_FREE ? FREED : RED;
}

static bool find_in(const struct block *block, ptrdiff_t offset, size_t size, ta_fault_kind kind,
                    struct damage *damage) {
    uint64_t pattern = pattern_under(kind);
    const char *first = block->ptr + offset;
    if (is_intact(first, size, pattern)) {
        return false;
    }
    const char *last = first + size - 1;
    while (first < last && *first == pattern_at(first, pattern)) {
        first++;
    }
    while (last > first && *last == pattern_at(last, pattern)) {
        last--;
    }
    *damage = (struct damage){kind, first - block->ptr, last - block->ptr};
    return true;
}

void block_fill_new(const struct block *block, bool zeroed) {
    assert(block->state == BLOCK_LIVE && block->lead >= RED_ZONE);
    fill(block->ptr - RED_ZONE, RED_ZONE, RED);
    fill(block->ptr, block->size, zeroed ? 0 : NEW);
    fill(block->ptr + block->size, RED_ZONE, RED);
}

void block_fill_freed(const struct block *block) {
    assert(block->state == BLOCK_BEING_FREED);
    fill(block->ptr, block->size, FREED);
}

bool block_find_damage(const struct block *block, struct damage *damage) {
    return find_in(block, (ptrdiff_t)block->size, RED_ZONE, TA_FAULT_OVERRUN, damage) ||
           find_in(block, -RED_ZONE, RED_ZONE, TA_FAULT_UNDERRUN, damage) ||
           (block->state == BLOCK_FREED &&
            find_in(block, 0, block->size, TA_FAULT_WRITE_AFTER_FREE, damage));
}

void block_repair(const struct block *block, struct damage damage) {
    assert(-RED_ZONE <= damage.first && damage.first <= damage.last &&
           damage.last < (ptrdiff_t)block->size + RED_ZONE);
    fill(block->ptr + damage.first, (size_t)(damage.last - damage.first + 1),
         pattern_under(damage.kind));
}
