/* Digests a request's body as it streams past, without what clients make afresh for each attempt: the
 * boundary of a multipart body, and the time in a gzip header at the start of the body or of a part. */
#pragma once

#include "replies/records.h"

struct body_digester {
    struct digester digester;
    uint64_t len;  /* of what has been digested */
    uint64_t most; /* nothing is digested beyond this */
    bool ended;
    bool verbatim; /* leaves nothing out, as records of version 1 need; set before the first piece */

    struct span boundary;
    size_t held; /* how much of a delimiter the last bytes may be */
    bool in_part_head;
    uint32_t recent;    /* the last bytes of that head, or the first of the content */
    uint8_t content_at; /* how far into the content, while that is within a gzip header */
};

/* `content_type` must last until the last piece. */
void body_digester_init(struct body_digester *body, struct span content_type);
void body_digester_add(struct body_digester *body, struct span piece, bool last);

/* Of what has been added so far. */
struct body_fingerprint body_digester_result(const struct body_digester *body);
