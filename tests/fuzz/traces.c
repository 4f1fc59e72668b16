/* The trace reader, and all that is written from what it read. */
#include "tests/fuzz/fuzz.h"
#include "tracking/profiler.h"
#include "tracking/report/report.h"

static size_t sum_of(struct holdings holdings) {
    size_t sum = 0;
    for (size_t i = 0; i < holdings.count; i++) {
        REQUIRE(holdings.items[i].bytes <= PTRDIFF_MAX);
        sum += holdings.items[i].bytes;
    }
    return sum;
}

static void check_largest(const struct device_report *device) {
    size_t sum = 0;
    for (size_t i = 0; i < device->largest.count; i++) {
        REQUIRE(i == 0 || device->largest.items[i].bytes <= device->largest.items[i - 1].bytes);
        sum += device->largest.items[i].bytes;
    }
    REQUIRE(device->largest.count == MAX_LARGEST ? sum <= device->peak : sum == device->peak);
}

static void check_figures(const ta_profile *profile) {
    struct report report;
    REQUIRE(report_take(&report, &profile->analysis));
    for (size_t i = 0; i < report.device_count; i++) {
        const struct device_report *device = &report.devices[i];
        for (size_t label = 0; label <= LABEL_KINDS; label++) {
            REQUIRE(sum_of(device->live_at_peak[label]) == device->peak);
        }
        REQUIRE(sum_of(device->sources_at_peak) == device->peak);
        REQUIRE(sum_of(device->roles_at_peak) == device->peak);
        REQUIRE(sum_of(device->blocks_at_peak) == device->peak);
        check_largest(device);
        size_t highest = 0;
        for (size_t k = 0; k < device->point_count; k++) {
            highest = max_size(highest, device->points[k].bytes);
        }
        REQUIRE(highest == device->peak);
    }
    report_destroy(&report);
}

static void check_text(char *text) {
    REQUIRE(text && !strchr(text, '\x1b'));
    free(text);
}

static void read_trace(const char *path, size_t variety) {
    ta_profile *profile = ta_trace_read(path);
    if (!profile) {
        REQUIRE(ta_error_code() == TA_ERROR_BAD_FILE);
        return;
    }
    check_figures(profile);
    check_text(ta_profile_table(profile, 3, 60 + variety % 40, variety % (LABEL_KINDS + 1)));
    check_text(variety % 4 == 0 ? ta_profile_timeline(profile) : ta_profile_json(profile));
    free(ta_profile_csv(profile));
    ta_profile_free(profile);

    FILE *out = fopen("/dev/null", "w");
    REQUIRE(out && (variety % 4 != 1 || ta_trace_write_perfetto(path, out) == TA_OK));
    ta_error error = variety % 4 == 2 ? ta_trace_write_buffer_list(path, NULL, out) : TA_OK;
    REQUIRE(error == TA_OK || error == TA_ERROR_INVALID_ARGUMENT);
    error = variety % 4 == 3 ? ta_trace_write_snapshot(path, out) : TA_OK;
    REQUIRE(error == TA_OK || error == TA_ERROR_OVERFLOW);
    (void)fclose(out);
    if (variety % 8 == 0) {
        /* Equal runs are aligned in full before they are refused. */
        REQUIRE(!ta_fit_json((const char *[]){path, path}, (const size_t[]){1, 2}, 2, 8, 0));
        REQUIRE(ta_error_code() == TA_ERROR_UNSUPPORTED);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* A checksum would turn every mutation away, so most inputs lose the first block's seal. A
     * bounded trace has its state in the second block. */
    unsigned char unsealed[2 * BLOCK_BYTES];
    if (size > BLOCK_BYTES + SEAL_BYTES &&
        data[FILE_HEADER_BYTES + SEAL_BYTES] == (LONG_FORM | RECORD_LIMIT)) {
        size_t kept = min_size(size, sizeof unsealed);
        memcpy(unsealed, data, kept);
        memset(unsealed + BLOCK_BYTES, 0, SEAL_BYTES);
        read_trace(as_file(unsealed, kept), size + data[kept - 1]);
    } else if (size % 4 != 0 && size > FILE_HEADER_BYTES + SEAL_BYTES) {
        size_t kept = min_size(size, BLOCK_BYTES);
        memcpy(unsealed, data, kept);
        memset(unsealed + FILE_HEADER_BYTES, 0, SEAL_BYTES);
        read_trace(as_file(unsealed, kept), size / 4);
    } else {
        read_trace(as_file(data, size), size / 4);
    }
    return 0;
}
