/* One line of --requests, read and checked. No I/O. */
#pragma once

#include <weir/client.h>

#include "base/buf.h"
#include "base/error.h"

enum { MOST_HEADERS = 100, MOST_ENTRY_HEADERS = 2 * MOST_HEADERS + 2, MOST_LINE_BYTES = 64 << 20 };

/* All zeroes is an empty one. */
struct entry {
    /* Views of `text`. A NUL follows each, and each header's name and value. */
    struct span id;     /* as JSON; empty if the line gives none */
    struct span url;    /* with the base before it */
    struct span method; /* or empty */
    struct span body;   /* a NULL `ptr` for none */
    struct span headers;
    size_t base_len; /* of `url` */
    bool json;       /* the body is */
    bool custom_id;  /* the line calls its id so, as OpenAI does */
    struct buf text;
};

/* Reuses the entry's memory. `base` and `query`, which is added to the URL, may be empty. */
bool entry_parse(struct entry *entry, struct span line, struct span base, struct span query,
                 struct error *error);

/* For a line of --input. */
bool entry_of_url(struct entry *entry, struct span url, struct span query, struct error *error);

/* The entry's request, with `defaults` for what it leaves out. It views them both, and `headers`. */
struct weir_request entry_request(const struct entry *entry, const struct weir_request *defaults,
                                  struct weir_header headers[MOST_ENTRY_HEADERS]);
