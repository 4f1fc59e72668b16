/* tensalloc-bench. The same executable runs as the controller and as its workers.
 *
 * The controller chooses the cases (control/catalog.h) and the allocators to compare, called
 * subjects (control/subject.h). For each measurement it starts a worker process (control/launch.h),
 * which runs one workload (workloads/workload.h) against one allocator (worker/heap.h).
 *
 * The controller has one thread, and on an error it prints a line and exits (die in support.h). A
 * worker that cannot finish records why and exits (job_fail in job.h). */
#include "control/launch.h"
#include "control/schedule.h"
#include "reports/report_json.h"
#include "reports/report_text.h"
#include "support.h"
#include "worker/worker.h"

#include <stdlib.h>

static void require_work(const results *all) {
    for (size_t c = 0; c < all->cases.count; c++) {
        for (size_t s = 0; s < all->subjects.count; s++) {
            if (all->cases.items[c].roles & all->subjects.items[s].role) {
                return;
            }
        }
    }
    die("none of the chosen cases applies to the chosen allocators");
}

/* What this machine lacks is no failure, unless nothing at all could be measured. */
static int exit_status(const results *all) {
    bool any_measured = false;
    for (size_t i = 0; i < all->cases.count * all->subjects.count; i++) {
        const cell *item = &all->cells[i];
        if (cell_measured(item)) {
            any_measured = true;
        } else if (item->applies && item->status != STATUS_MISSING &&
                   item->status != STATUS_SKIPPED) {
            return EXIT_MEASUREMENT_FAILED;
        }
    }
    return any_measured ? EXIT_SUCCESS : EXIT_MEASUREMENT_FAILED;
}

static int measure_and_report(results *all, const options *given) {
    require_work(all);
    if (given->json) {
        check_json_path(given->json);
    }
    machine host = machine_describe();
    print_introduction(&host, &all->subjects);
    for (size_t i = 0; i < all->cases.count; i++) {
        measure_case(all, i, given->rounds);
        print_case(all, i);
    }
    print_summary(all);
    if (given->json) {
        write_json(given->json, &host, all);
    }
    return exit_status(all);
}

static void run_workload(const heap *under_test, job *request) {
    workload_numbered(request->workload)->run(under_test, request, request->answer.values);
}

int main(int argc, char **argv) {
    const char *job_file = getenv(JOB_VARIABLE);
    if (job_file) {
        worker_run((int)strtol(job_file, NULL, 10), run_workload);
    }
    options given = options_parse(argc, argv);
    results all = {.subjects = subjects_choose(&given)};
    all.cases = cases_choose(&given);
    all.cells = zeroed_array(all.cases.count * all.subjects.count, sizeof(cell));
    for (size_t i = 0; i < all.subjects.count; i++) {
        all.subjects.items[i].probe = launch(&all.subjects.items[i], NULL, 0);
    }

    int outcome = EXIT_SUCCESS;
    if (given.list) {
        print_case_names(&all.cases);
        putchar('\n');
        print_allocators(&all.subjects);
    } else {
        outcome = measure_and_report(&all, &given);
    }
    free(all.cells);
    cases_free(&all.cases);
    subjects_free(&all.subjects);
    options_free(&given);
    return outcome;
}
