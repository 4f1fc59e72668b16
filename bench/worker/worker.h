/* The life of a worker: the process that makes one measurement. */
#ifndef BENCH_WORKER_WORKER_H
#define BENCH_WORKER_WORKER_H

#include "worker/heap.h"

/* A worker that takes longer is ended by SIGALRM. */
enum { WORKER_TIME_LIMIT_SECONDS = 1800 };

/* Runs the workload that the job names, and sets the job's `answer.values`. */
typedef void workload_runner(const heap *under_test, job *request);

/* Runs the job in the memory file `file`, writes the answer there, and exits. */
__attribute__((noreturn)) void worker_run(int file, workload_runner *run_workload);

#endif
