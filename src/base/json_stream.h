/* Picks a few members out of JSON that arrives in pieces, in constant memory. It is for what an upstream
 * answers, so it does not check the syntax: text that is no JSON only yields less. Names must match exactly
 * as they are written. Several values may follow one another. */
#pragma once

#include "base/json_reader.h"

enum { JSON_WATCH_DEPTH = 8, JSON_WATCH_TEXT = 64 };

/* A member to look for. A list of them ends with one that has no name. */
struct json_watch {
    struct span name;                /* at most JSON_WATCH_TEXT bytes */
    int id;                          /* 0 for a member that only leads to others */
    const struct json_watch *inside; /* what to look for in its value; may be NULL */
    bool is_list;                    /* the value is an array, and `inside` is for each element */
};

struct json_member {
    int id;
    struct span text;   /* of a number, a word such as null, or a string as written; empty for a long one */
    uint64_t size;      /* of a string, in bytes as written */
    uint64_t text_from; /* the offset of `text`, also of a long one */
    /* The offsets of the member and one comma. Without these bytes the text is still JSON. */
    uint64_t from, to;
};

struct json_stream;
typedef void json_found(struct json_stream *stream, const struct json_member *member);

/* An open object or array with something to look for. */
struct json_level {
    const struct json_watch *watches;
    const struct json_watch *member; /* the one being read, if it is watched */
    uint64_t from;
    enum json_kind kind; /* of that member's value; a number is OTHER */
    bool is_array, is_first, expects_name;
};

struct json_stream {
    json_found *found;
    uint64_t offset; /* of the next byte. The owner may set it. */

    uint64_t skipped;   /* open objects and arrays within the last level */
    uint64_t size;      /* of the current name or value, whose start is in `text` */
    uint64_t text_from; /* the offset of that start */
    unsigned depth;
    bool in_string, escaped;
    char text[JSON_WATCH_TEXT];
    struct json_level levels[JSON_WATCH_DEPTH + 1]; /* the first stands for the whole text */
};

/* `found` is called as each watched member ends. */
void json_stream_init(struct json_stream *stream, const struct json_watch *watches, json_found *found);

/* Forgets whatever value is unfinished. */
void json_stream_restart(struct json_stream *stream);

void json_stream_add(struct json_stream *stream, struct span piece);
