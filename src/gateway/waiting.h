/* Tells the admin address who waits. The workers' own lists are read when it asks, so requests pay nothing.
 */
#pragma once

struct worker;

/* A task for worker_run. `tally` is a struct waiting_tally. */
void worker_count_waiting(struct worker *worker, void *tally);
