/* Lets a filter read a response's body whatever its Content-Encoding. */
#pragma once

#include "gateway/transaction.h"
#include "routes/inflater.h"

struct decoder {
    struct inflater *inflater; /* NULL unless the body is compressed */
    bool failed;               /* the coding is not one that we read, or the data is corrupt */
};

void decoder_init(struct decoder *decoder, const struct http_head *response);
void decoder_fini(struct decoder *decoder);

/* For a filter that passes on what is decoded: has the body come in pieces so short that none stands for more
 * than about 256 KiB, each once the client has room. */
void decoder_bound_output(const struct decoder *decoder, struct exchange *exchange);

/* Gives `take` what `piece` stands for, in any number of parts. */
void decoder_add(struct decoder *decoder, struct span piece, struct transaction *txn,
                 void (*take)(struct transaction *txn, struct span part));

/* Has the upstream choose only among the codings that a decoder reads, or use none. */
void decoder_limit_codings(struct exchange *exchange, bool may_compress);
