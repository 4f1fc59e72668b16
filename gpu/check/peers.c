/* A kernel on one device reads another's buffer, whose reuse must then wait for it. */
#include "check.h"

enum { ORIGINAL = 0x09ee7da7, OVERWRITTEN = 0x0badda7a };
#define SIZE MIB

static int find_peer(int devices) {
    for (int device = 1; device < devices; device++) {
        int reaches = 0;
        CU(cuDeviceCanAccessPeer, &reaches, device_handle(device), device_handle(0));
        if (reaches) {
            return device;
        }
    }
    not_run("no second device can reach the first");
}

void check_peers(int devices) {
    int peer = find_peer(devices);
    if (!device_has_pools(0)) {
        not_run("the device has no pools, so peer access is up to the program");
    }
    use_device(0);
    CUstream owner = new_stream();
    ta_allocator *allocator = required(ta_cuda(0));
    void *freed = required(ta_alloc_async(allocator, SIZE, 0, owner));
    fill(freed, SIZE, ORIGINAL, owner);
    CU(cuStreamSynchronize, owner);

    use_device(peer);
    CUstream reader = new_stream();
    void *result = required(ta_alloc(required(ta_cuda(peer)), SIZE, 0));
    slow_copy(result, freed, SIZE, reader);

    enter_context(0);
    EXPECT(ta_record_stream(allocator, freed, reader) == TA_OK, "%s", ta_error_message());
    ta_free_async(allocator, freed, owner);
    fill(required(ta_alloc_async(allocator, SIZE, 0, owner)), SIZE, OVERWRITTEN, owner);

    enter_context(peer);
    CU(cuStreamSynchronize, reader);
    expect_filled(result, SIZE, ORIGINAL, "a peer's copy");
}
