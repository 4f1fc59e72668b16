/* Compiler hints and address arithmetic. */
#ifndef ALLOC_COMPILER_H
#define ALLOC_COMPILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
/* Keeps a slow path's registers and stack frame out of the fast path that calls it. */
#define NOINLINE __attribute__((noinline))
#define ALWAYS_INLINE inline __attribute__((always_inline))

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define CACHE_LINE 64

_Static_assert(sizeof(void *) == 8, "tensalloc needs a 64-bit platform");

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t max_size(size_t a, size_t b) { return a > b ? a : b; }

/* a - b, or 0 where that would be negative. */
static inline size_t excess_over(size_t a, size_t b) { return a > b ? a - b : 0; }

/* `unit` is a power of two. */
static inline size_t round_down(size_t value, size_t unit) { return value & ~(unit - 1); }
static inline size_t round_up(size_t value, size_t unit) {
    return round_down(value + unit - 1, unit);
}

struct range {
    char *start;
    size_t size;
};

static inline char *range_end(struct range range) { return range.start + range.size; }

/* For a `first` that is not empty. An empty `second` overlaps what lies on both sides of it. */
static inline bool ranges_overlap(struct range first, struct range second) {
    return (uintptr_t)second.start + second.size - 1 - (uintptr_t)first.start <
           first.size + second.size - 1;
}

/* The whole, aligned `unit`s inside a range; its size is 0 if there are none. */
static inline struct range aligned_part(struct range range, size_t unit) {
    size_t lead = min_size(-(uintptr_t)range.start & (unit - 1), range.size);
    return (struct range){range.start + lead, round_down(range.size - lead, unit)};
}

/* These need a nonzero argument. */
static inline unsigned lowest_bit(uint64_t bits) { return (unsigned)__builtin_ctzll(bits); }
static inline unsigned highest_bit(uint64_t bits) { return 63U ^ (unsigned)__builtin_clzll(bits); }

/* The top bits of the result depend on every bit of an address, aligned or not. */
static inline uint64_t hash_address(uintptr_t address) {
    return address * UINT64_C(0x9e3779b97f4a7c15);
}

#endif
