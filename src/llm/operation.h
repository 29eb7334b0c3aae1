/* What a request's path says of the work that a language model's API will do. */
#pragma once

#include "base/buf.h"

struct operation {
    bool is_free;       /* it stores or counts, so it reserves nothing and needs no price */
    bool only_stores;   /* it is free, and takes no prompt for a model */
    bool is_upload;     /* it is free, and its body is a file of any size */
    bool only_amends;   /* it labels or stops earlier work, and any usage in its answer is old */
    bool has_no_output; /* as for embeddings */
    bool escapes_meter; /* a POST starts work that no answer counts: a batch, training, a run or a session */
    bool is_completion; /* its stream has a usage only if that is asked for */
    bool always_counts; /* its stream has one unasked */
    bool may_be_job;    /* it takes `background` */
    bool generates_media;
};

/* Servers differ in how they read a path. Where readings disagree, the dearest one holds. */
struct operation operation_at(struct span raw, struct buf *scratch);
