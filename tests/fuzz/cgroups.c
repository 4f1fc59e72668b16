/* The kernel's files about cgroups, which a sandbox may write in its own way. Form feeds divide the
 * input among them. */
#include "alloc/compiler.h"
#include "alloc/os/cgroup.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <sys/stat.h>

static const char *const folders[] = {"proc", "proc/self", "m", "m/job"};
static const char *const files[] = {
    "proc/self/cgroup",  "proc/self/mountinfo",         "m/job/memory.max",
    "m/job/memory.high", "m/job/memory.current",        "m/job/memory.stat",
    "m/memory.stat",     "m/job/memory.limit_in_bytes", "m/job/memory.usage_in_bytes"};

/* In the corpus's parent, which tests/fuzz/run makes the working folder. */
static void make_folders(void) {
    cgroup_filesystem = "cgroups";
    mkdir(cgroup_filesystem, 0777);
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
        char path[64];
        (void)snprintf(path, sizeof path, "%s/%s", cgroup_filesystem, folders[i]);
        mkdir(path, 0777);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!*cgroup_filesystem) {
        make_folders();
    }
    /* A path must not lead out of the folder. */
    if (memmem(data, size, "..", 2)) {
        return 0;
    }
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        const uint8_t *end = memchr(data, '\f', size);
        size_t length = end ? (size_t)(end - data) : size;
        char path[64];
        (void)snprintf(path, sizeof path, "%s/%s", cgroup_filesystem, files[i]);
        int file = open(path, O_WRONLY | O_CREAT, 0666);
        REQUIRE(file >= 0 && write(file, data, length) == (ssize_t)length);
        REQUIRE(ftruncate(file, (off_t)length) == 0 && close(file) == 0);
        data += length + (end != NULL);
        size -= length + (end != NULL);
    }
    /* The files are read again once growth has used up the room, which is 2^63 with no limit. */
    const size_t growth = (size_t)1 << 61;
    size_t excess = 0;
    for (int i = 0; i < 4 && excess == 0; i++) {
        excess = cgroup_excess(growth);
    }
    REQUIRE(excess < 2 * growth && (excess > 0) == cgroup_is_limited());
    REQUIRE(cgroup_seconds_to_next_reading() <= 1.001);
    return 0;
}
