#include "alloc/pool/options.h"

#include "alloc/decimal.h"
#include "alloc/sized_struct.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <tensalloc/size.h>

static const struct struct_layout layout = {
    "ta_pool_options", SIZE_THROUGH(ta_pool_options, huge_pages), sizeof(ta_pool_options)};

#define DECAY_RANGE "from 0.01 to 86400 seconds"

static bool is_valid_decay(double seconds) {
    return (seconds >= 0.01 && seconds <= 86400) || seconds == INFINITY;
}

ta_error pool_options_read(ta_pool_options *ours, const ta_pool_options *theirs) {
    *ours = (ta_pool_options)TA_POOL_OPTIONS_INIT;
    ta_error error = sized_struct_read(&layout, ours, theirs);
    if (error) {
        return error;
    }
    if (!is_valid_decay(ours->decay_seconds)) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                            "decay_seconds is %g: it must be " DECAY_RANGE ", or infinity",
                            ours->decay_seconds);
    }
    if ((unsigned)ours->huge_pages > TA_HUGE_PAGES_DENSE) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                            "huge_pages is %d: it must be a ta_huge_pages", (int)ours->huge_pages);
    }
    return TA_OK;
}

ta_error pool_options_write(ta_pool_options *theirs, const ta_pool_options *ours) {
    return sized_struct_write(&layout, theirs, ours);
}

static bool parse_decay(const char *text, ta_pool_options *options) {
    if (strcasecmp(text, "never") == 0 || strcasecmp(text, "inf") == 0) {
        options->decay_seconds = INFINITY;
        return true;
    }
    struct decimal number;
    if (!decimal_read(&text, &number) || *text != '\0') {
        return false;
    }
    options->decay_seconds = (double)number.whole + (double)number.fraction / (double)number.scale;
    return is_valid_decay(options->decay_seconds);
}

static bool parse_max_idle(const char *text, ta_pool_options *options) {
    if (strcasecmp(text, "none") == 0) {
        options->max_idle_bytes = SIZE_MAX;
        return true;
    }
    return ta_parse_size(text, &options->max_idle_bytes) == TA_OK;
}

static bool parse_huge_pages(const char *text, ta_pool_options *options) {
    static const char *const names[] = {
        [TA_HUGE_PAGES_ON] = "on", [TA_HUGE_PAGES_OFF] = "off", [TA_HUGE_PAGES_DENSE] = "dense"};
    for (unsigned i = 0; i < sizeof names / sizeof *names; i++) {
        if (strcasecmp(text, names[i]) == 0) {
            options->huge_pages = (ta_huge_pages)i;
            return true;
        }
    }
    return false;
}

static ta_error refuse_variable(const char *name, const char *text, const char *expected) {
    return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "%s is '%.64s': it must be %s", name, text,
                        expected);
}

ta_error pool_moves_from_environment(bool *allowed) {
    static const char name[] = "TENSALLOC_PAGE_MOVES";
    const char *text = secure_getenv(name);
    *allowed = !text || !*text || strcasecmp(text, "on") == 0;
    return *allowed || strcasecmp(text, "off") == 0 ? TA_OK
                                                    : refuse_variable(name, text, "'on' or 'off'");
}

ta_error pool_options_from_environment(ta_pool_options *options) {
    static const struct {
        const char *name;
        bool (*parse)(const char *text, ta_pool_options *options);
        const char *expected;
    } variables[] = {
        {"TENSALLOC_DECAY_SECONDS", parse_decay, "a number " DECAY_RANGE ", or 'never'"},
        {"TENSALLOC_MAX_IDLE", parse_max_idle, "a size such as 512MiB, or 'none'"},
        {"TENSALLOC_HUGE_PAGES", parse_huge_pages, "'on', 'off' or 'dense'"},
    };
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *text = secure_getenv(variables[i].name);
        if (text && *text && !variables[i].parse(text, options)) {
            return refuse_variable(variables[i].name, text, variables[i].expected);
        }
    }
    bool allows_moves = true;
    return pool_moves_from_environment(&allows_moves);
}
