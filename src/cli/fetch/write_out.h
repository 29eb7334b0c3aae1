/* -w: curl's report on each URL. */
#pragma once

#include "client/session.h"

/* All zeroes is an empty one. */
struct printout {
    struct buf measured; /* of the latest attempt: a line for each variable that libcurl knows */
    struct buf out, err; /* for standard output and standard error */
};

/* False if `format` names a variable that there is not. */
bool write_out_check(struct span format, struct error *error);

/* Call it while the job has its transfer. */
void write_out_measure(struct printout *printout, const struct job *job);

/* For a finished job, which is that of URL `number`, from 1. */
void write_out_render(struct printout *printout, struct span format, const struct job *job, size_t number);

void printout_fini(struct printout *printout);
