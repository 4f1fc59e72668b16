/* The life of a worker: the process that makes one measurement. */
#ifndef BENCH_WORKER_H
#define BENCH_WORKER_H

/* A worker that takes longer is ended by SIGALRM. */
enum { WORKER_TIME_LIMIT_SECONDS = 1800 };

/* Runs the job in the memory file `file`, writes the answer there, and exits. */
__attribute__((noreturn)) void worker_run(int file);

#endif
