#include "control/schedule.h"

#include "control/address_limit.h"
#include "control/launch.h"
#include "control/machine.h"
#include "support.h"
#include "worker/meter.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Unless the user sets the rounds, a cell that has taken this long gets no more of them. Such a
 * cell spends its time in page faults or asleep, so its figures need less precision. */
#define CELL_BUDGET (3 * SECOND / 2)

#define CLEAR_LINE "\r\033[K"

static void show_progress(const results *all, size_t case_index, size_t round, const subject *who) {
    if (isatty(STDERR_FILENO)) {
        char line[80]; /* a line that wrapped could not be cleared */
        snprintf(line, sizeof line, "[%zu/%zu] %s, round %zu: %s", case_index + 1, all->cases.count,
                 all->cases.items[case_index].name, round + 1, who->name);
        fputs(CLEAR_LINE, stderr);
        print_text(stderr, line);
    }
}

static void open_cell(cell *item, const bench_case *what, const subject *who, size_t available) {
    item->applies = (what->roles & who->role) != 0;
    item->status = who->probe.status;
    snprintf(item->detail, sizeof item->detail, "%s", who->probe.detail);
    if (item->status == STATUS_OK && what->needed_bytes > available) {
        item->status = STATUS_SKIPPED;
        snprintf(item->detail, sizeof item->detail, "needs %s of memory, and %s is available",
                 ta_format_size(what->needed_bytes).text, ta_format_size(available).text);
    }
}

/* A hypervisor may take back its guest's free pages, and the next touch of one then costs several
 * times the usual. Which allocator paid that would depend on what ran before, so the controller
 * touches the pages first. */
static void prime_free_pages(const bench_case *what, size_t available) {
    size_t wanted = what->trace.event_count ? 2 * what->trace.peak_live_bytes : GIB;
    size_t size = wanted < available / 2 ? wanted : available / 2;
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages != MAP_FAILED) {
        madvise(pages, size, MADV_HUGEPAGE);
        touch_pages(pages, size);
        munmap(pages, size);
    }
}

static void record(cell *item, const answer *result) {
    item->status = result->status;
    snprintf(item->detail, sizeof item->detail, "%s", result->detail);
    for (size_t m = 0; m < MAX_METRICS; m++) {
        item->samples[m][item->rounds] = result->values[m];
    }
    item->rounds++;
}

void measure_case(results *all, size_t case_index, size_t rounds) {
    const bench_case *what = &all->cases.items[case_index];
    size_t count = all->subjects.count;
    size_t available = available_memory();
    for (size_t i = 0; i < count; i++) {
        open_cell(cell_at(all, case_index, i), what, &all->subjects.items[i], available);
    }
    uint64_t *spent = zeroed_array(count, sizeof *spent);
    for (size_t round = 0; round < (rounds ? rounds : DEFAULT_ROUNDS); round++) {
        /* The subjects take turns, and a different one leads each round, so that a drift in the
         * machine's speed falls on all alike. */
        for (size_t turn = 0; turn < count; turn++) {
            size_t i = (round + turn) % count;
            cell *item = cell_at(all, case_index, i);
            if (!item->applies || item->status != STATUS_OK ||
                (!rounds && spent[i] > CELL_BUDGET)) {
                continue;
            }
            const subject *who = &all->subjects.items[i];
            show_progress(all, case_index, round, who);
            if (what->workload->times_fresh_pages) {
                prime_free_pages(what, available);
            }
            uint64_t start = now();
            answer result = what->workload->under_address_limit ? least_address_limit(who, what)
                                                                : launch(who, what, 0);
            spent[i] += now() - start;
            record(item, &result);
        }
    }
    free(spent);
    if (isatty(STDERR_FILENO)) {
        fputs(CLEAR_LINE, stderr);
    }
}
