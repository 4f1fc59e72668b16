/* The CSV that tensalloc-bench replays. */
#include "bench/inputs/buffer_list.h"
#include "tests/fuzz/fuzz.h"

static void read_list(void *path) {
    trace events = buffer_list_read(path, false);
    size_t *sizes = calloc(events.slot_count, sizeof *sizes);
    REQUIRE(sizes && events.event_count > 0);
    size_t live = 0;
    size_t peak = 0;
    for (size_t i = 0; i < events.event_count; i++) {
        size_t slot = event_slot(events.events[i]);
        size_t size = event_size(events.events[i]);
        REQUIRE(slot < events.slot_count && (sizes[slot] == 0) != (size == 0));
        live += size - sizes[slot];
        sizes[slot] = size;
        peak = live > peak ? live : peak;
    }
    REQUIRE(live == 0 && peak == events.peak_live_bytes);
    free(sizes);
    free(events.events);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    run_until_exit(read_list, (void *)as_file(data, size));
    return 0;
}
