#include "worker/worker.h"

#include "procfs.h"

#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

void worker_run(int file, workload_runner *run_workload) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(WORKER_TIME_LIMIT_SECONDS);
    /* If an allocator exhausts the machine, let the kernel end this process and no other. */
    procfs_write("/proc/self/oom_score_adj", "1000");

    job *request = job_attach(file);
    heap subject = heap_open(request);
    if (request->workload != JOB_IDENTIFY_ONLY) {
        run_workload(&subject, request);
    }
    heap_prove(&subject, &request->answer.identity);
    request->answer.status = STATUS_OK;
    _exit(0);
}
