/* A report: the analysis's figures at one moment, sorted and ready to write. It borrows the names,
 * which never change, and nothing else; so it is taken under the lock and written without it. */
#ifndef TRACKING_REPORT_REPORT_H
#define TRACKING_REPORT_REPORT_H

#include "tracking/analysis/analysis.h"

enum { REPORT_VERSION = 1, MAX_LARGEST = 32 };

/* The labels as JSON names them, by ta_label less one. */
extern const char *const label_keys[LABEL_KINDS];

struct name_list {
    const char **names; /* outermost first */
    size_t count;
};

struct holding {
    const char *name;
    size_t bytes;
};

struct holdings {
    struct holding *items;
    size_t count;
};

/* For the figures of an op that an imported profile does not have. */
#define UNKNOWN_FIGURE SIZE_MAX

struct op_figures {
    const char *name;
    size_t calls;
    size_t total;
    size_t peak;
    size_t scratch;
    size_t retained;
    size_t held_at_peak;
    struct call_figures outermost; /* of its calls that ran inside no op */
};

struct site_figures {
    struct name_list path;
    const char *labels[LABEL_KINDS]; /* NULL where there is none */
    size_t bytes;
    name_id id;
};

/* One of the largest buffers, or `count` equal ones. What is unknown is NULL. */
struct buffer_figures {
    size_t bytes; /* of each */
    size_t count;
    uint64_t serial;
    bool names_differ, modules_differ;
    const char *name;
    struct shape shape;
    const char *dtype;
    const char *role;
    const char *op;
    const char *line;
    const char *library_line;
    const char *module;
};

struct buffer_list {
    struct buffer_figures *items;
    size_t count;
};

/* The buffers at the peak that have these in common. What is unknown is NULL. */
struct part {
    const char *role;
    const char *block;
    const char *module;
    const char *op;
    size_t bytes;
};

struct step_figures {
    struct step step;
    struct name_list peak_op;
};

/* What a leak's growth is measured against. */
enum unit { UNIT_STEP, UNIT_CALL, UNITS };
extern const char *const unit_names[UNITS];

struct leak {
    const char *name;
    const char *line;   /* or NULL */
    const char *module; /* NULL if there is none, or more than one */
    enum unit unit;
    size_t growth; /* from the end of the first step or call to the end of the last */
    size_t per_unit;
    size_t live;
    struct leak_place place;
    struct search search; /* for its retainers; all zero if there has been none */
};

/* A place whose buffers piled up as garbage, and that is no leak because they were collected. */
struct garbage {
    const char *name;
    const char *line; /* or NULL */
    size_t held_at_peak;
    struct search search;
};

struct failure_figures {
    struct failure failure; /* its count is 0 if no request failed */
    struct name_list op;
    const char *labels[LABEL_KINDS];
    struct holdings by_op;
    struct holdings by_line;
    bool went_on; /* something was allocated on the device after it */
};

enum { ADVICE_BYTES = 2 * MAX_NAME_BYTES + 256 };

/* A change to the program, and the device's peak after it. */
struct advice {
    const char *kind;
    const char *text;
    size_t peak;
};

/* Who holds a device's live bytes now. */
struct current_figures {
    size_t recent_peak;
    struct holdings by_op;
    struct holdings by_line;
    struct holdings by_module;
    struct holdings by_role;
};

/* Lists other than the steps, the points and the readings come largest first. */
struct device_report {
    const char *name;
    bool is_gpu;
    size_t live;
    size_t peak;
    size_t peak_step;
    struct name_list peak_op;
    const char *peak_labels[LABEL_KINDS];
    struct holdings live_at_peak[1 + LABEL_KINDS]; /* by ta_label */
    struct site_figures *sites;                    /* those alive at the peak */
    size_t site_count;
    struct holdings sources_at_peak;
    struct holdings roles_at_peak;
    struct holdings blocks_at_peak;
    struct buffer_list largest; /* of those alive at the peak */
    struct buffer_list folded;  /* the same, with a row for equal ones */
    struct part *parts;         /* in no order; they add up to the peak */
    size_t part_count;
    bool knows_reserved;
    size_t reserved;
    size_t peak_reserved;
    struct op_figures *ops;
    size_t op_count;
    struct step_figures *steps;
    size_t step_count;
    struct leak *leaks;
    size_t leak_count;
    bool *is_leaking; /* by origin */
    struct garbage *garbage;
    size_t garbage_count;
    bool has_repeated;    /* enough for a leak to show */
    bool has_doubt;       /* something grew that may or may not be a leak */
    struct point *points; /* their roles are levels, not changes */
    size_t point_count;
    struct reading *readings; /* the same; the last is the level at the report */
    size_t reading_count;
    const char *plotted_roles[PLOTTED_ROLES]; /* the names of those; NULL after the last */
    struct failure_figures failed;
    struct advice *advice; /* the greatest saving first */
    size_t advice_count;
    struct current_figures current; /* only from report_take_current */
};

enum memory { MEMORY_TRACKED, MEMORY_UNTRACKED, MEMORY_SHARED, MEMORY_CHILDREN, MEMORY_KINDS };

struct verdict {
    struct judgement of[MEMORY_KINDS];
    bool in_job; /* then children are another's to judge, and count as steady here */
};

struct report {
    int rank;
    const char *warning; /* or NULL */
    char shortfall[128]; /* a second warning, if the profiler missed buffers; or "" */
    struct dropped dropped;
    char dropped_text[512]; /* what that means for the figures; or "" */
    uint64_t events;
    size_t steps;
    uint64_t time; /* 0 if no times are known */
    bool is_imported;
    struct coverage coverage;
    struct growth growth;
    struct name_list unseen;
    struct verdict verdict;
    const char **names; /* by id, for the points */
    size_t name_count;
    struct device_report *devices;
    size_t device_count;

    struct piece *pieces; /* all that it has allocated */
    bool failed;
};

/* Scopes still open count as closing now. Destroy the report even if this fails. */
bool report_take(struct report *report, const struct analysis *analysis);
/* The same, but of each device it takes only the totals, the last failure, the leaks and `current`.
 */
bool report_take_current(struct report *report, const struct analysis *analysis);
void report_destroy(struct report *report);

/* Zeroed, and freed with the report. NULL marks the report as failed. */
void *report_array(struct report *report, size_t count, size_t item_size);
int compare_holdings(const void *left, const void *right);
/* Keeps the items that hold something, largest first. */
struct holdings holdings_ranked(struct holding *items, size_t count);
/* For qsort. */
static inline int larger_first(size_t a, size_t b) { return (a < b) - (a > b); }

/* buffers.c. This comes after the points. */
void report_take_buffers(struct report *report, struct device_report *out,
                         const struct analysis *analysis, const struct device *device);

struct holdings report_live_roles(struct report *report, const struct analysis *analysis,
                                  const struct device *device);

/* current.c. This takes the leaks too. */
void report_take_current_device(struct report *report, struct device_report *out,
                                const struct analysis *analysis, const struct device *device);

/* leaks.c */
void report_take_leaks(struct report *report, struct device_report *out,
                       const struct analysis *analysis, const struct device *device);
/* After that, adds to the leaks the origins that hold much more now than they once did, although
 * they free their buffers now and then. Garbage does so. A report does not list these. */
void report_add_piles(struct device_report *out, const struct analysis *analysis,
                      const struct device *device);
struct leak_place leak_place_of(const struct places *places, const struct device *device,
                                name_id origin);

/* advice.c. This comes after the device's other figures. */
void report_take_advice(struct report *report, struct device_report *out,
                        const struct analysis *analysis, const struct device *device);

/* verdict.c. This comes after the devices, and fills in `growth`, `unseen` and `verdict`. */
void report_take_verdict(struct report *report, const struct analysis *analysis);
/* For a trace that lacks events: what did not grow in the rest cannot be called steady. */
void verdict_doubt_all(struct verdict *verdict);
bool verdict_has(const struct verdict *verdict, enum finding finding);
bool verdict_is_that_nothing_grows(const struct verdict *verdict);

/* prose.c: the sentences with which the table opens, and those with which it ends. write_paragraph
 * breaks a paragraph into lines at its spaces, and empties it. */
struct text;
void write_paragraph(struct text *out, struct text *paragraph, size_t width);
/* The same, in a column that begins at `indent`, to which the caller has filled the first line. */
void write_hanging(struct text *out, struct text *paragraph, size_t indent, size_t width);
void report_write_opening(struct text *out, const struct report *report, size_t width);
void report_write_verdict(struct text *out, const struct report *report, size_t width);

/* retainers.c: a search as indented lines, and as the fields `held_by` and `search`. `live` is what
 * the place holds now, which tells whether the search is out of date. */
void report_write_search(struct text *out, const struct search *search, size_t live, size_t width);
void report_json_search(struct text *out, const struct search *search, size_t live);

/* Text for free(), or NULL if there is no memory. */
char *report_json(const struct report *report);
char *report_current_json(const struct report *report, bool is_over);
char *report_timeline(const struct report *report);
char *report_csv(const struct report *report);

/* exhaustion.c: the sentences that give the allocator's figures and name the cause of a failure.
 * There are none if the allocator did not tell its figures. */
enum { EXPLANATION_BYTES = 768 };
void report_explain_failure(struct text *out, const struct failure *failure);

/* Writes "; in OP; largest holders: ..." for an out-of-memory message, without allocating. */
void report_exhaustion(char *text, size_t size, const struct analysis *analysis,
                       const struct device *device, const struct scope *scope);

#endif
