/* The URLs to fetch. Neighbours in a long list mostly differ only at their ends, and only those are kept. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* All zeroes is an empty list. Add every URL before taking any. */
struct urls {
    struct buf packed; /* for each: a byte that counts what it has of the one before, the rest, and a NUL */
    struct buf latest; /* that was added or taken */
    size_t count;
    size_t taken_bytes;
};

void urls_add(struct urls *urls, struct span url);

/* Appends `url` with more parameters, and without its fragment. */
void urls_put_with_query(struct buf *out, struct span url, struct span query);

/* Call it `count` times. The result is good until the next call; NULL if memory ran out. */
const char *urls_take(struct urls *urls);

void urls_fini(struct urls *urls);

/* ---- Reading a list ---- */

#define NOT_UTF8 "this is not UTF-8 text; save the file as UTF-8"

/* All zeroes but for `csv` is the state before the first line. */
struct url_reader {
    bool csv;
    bool begun;     /* past the place for a heading */
    char separator; /* of a table whose heading names the URLs' column; or 0 */
    size_t column, columns;
    struct buf cell;
    struct buf checked; /* the latest origin that was found good */
};

bool urls_is_csv(const char *file_name);

/* `url` is left empty for a blank line, a comment or a heading. It is good until the next call. */
bool url_reader_take(struct url_reader *reader, struct span line, struct span *url, struct error *error);

/* For a URL without a urls_fault, of which only the host and port can still be wrong. */
bool url_reader_check_origin(struct url_reader *reader, struct span url, struct error *error);
void url_reader_fini(struct url_reader *reader);

/* Drops blanks and invisible characters from both ends. */
struct span urls_trim(struct span text);

/* Why that is no URL to send; or NULL. */
const char *urls_fault(struct span url);

/* What precedes the path. */
struct span urls_origin(struct span url);
