/* Fills the device, is refused, and gets the memory back in other sizes on another stream. */
#include "check.h"

enum { SHARES = 64, PATTERN = 0x7ec07e7d };

static ta_stats stats_of(ta_allocator *allocator) {
    ta_stats stats = {.struct_size = sizeof stats};
    EXPECT(ta_get_stats(allocator, &stats) == TA_OK, "%s", ta_error_message());
    return stats;
}

/* Allocates shares of the device until it is refused, frees them, and returns their bytes. */
static size_t exhaust(ta_allocator *allocator, size_t share, CUstream stream) {
    void *held[SHARES + 1];
    size_t count = 0;
    for (;; count++) {
        EXPECT(count <= SHARES, "more memory was handed out than the device has");
        size_t live_before = stats_of(allocator).live_bytes;
        held[count] = ta_alloc_async(allocator, share, 0, stream);
        if (!held[count]) {
            EXPECT(ta_error_code() == TA_ERROR_OUT_OF_MEMORY, "%s", ta_error_message());
            EXPECT(stats_of(allocator).live_bytes == live_before, "a refusal moved the counts");
            break;
        }
    }
    EXPECT(count >= 2, "the device is all but full already: %s", ta_error_message());
    /* Slow work keeps the frees below pending until the next stream asks for the memory. */
    slow_fill(held[0], MIB, PATTERN, stream);
    for (size_t i = 0; i < count; i++) {
        ta_free_async(allocator, held[i], stream);
    }
    return count * share;
}

void check_exhaustion(int devices) {
    (void)devices;
    use_device(0);
    ta_allocator *allocator = required(ta_cuda(0));
    CUstream first = new_stream();
    CUstream second = new_stream();
    size_t available = exhaust(allocator, device_total_bytes(0) / SHARES, first);

    size_t size = available / 4 * 3;
    char *large = required(ta_alloc_async(allocator, size, 0, second));
    char *last = large + (size / MIB - 1) * MIB;
    fill(last, MIB, PATTERN, second);
    CU(cuStreamSynchronize, second);
    expect_filled(last, MIB, PATTERN, "a buffer allocated after exhaustion");
    ta_free_async(allocator, large, second);

    ta_trim(allocator);
    size_t kept = stats_of(allocator).reserved_bytes;
    EXPECT(kept == 0, "a trim with no buffer alive keeps %s", ta_format_size(kept).text);
}
