/* The ways in which a server might read a request's path.
 *
 * Servers disagree: one resolves `..` and the next does not, one takes %2F for a slash. The gateway cannot
 * know which is behind it, so it considers every reading. A path with no quirk, which is nearly every path,
 * has one. */
#pragma once

#include "base/span.h"

/* Each is something that one server does to a path and another does not. */
enum path_quirk {
    PATH_DOTS = 1 << 0,          /* resolves . and .. */
    PATH_ENCODED_DOTS = 1 << 1,  /* takes %2E for a dot when it does */
    PATH_MERGED = 1 << 2,        /* merges slashes before it does */
    PATH_ENCODED_SLASH = 1 << 3, /* decodes before it splits */
    PATH_BACKSLASH = 1 << 4,     /* splits at backslashes */
    PATH_PARAMETERS = 1 << 5,    /* drops ;x from each segment */
    PATH_FRAGMENT = 1 << 6,      /* drops #x from the end */
};

enum { PATH_MAX_SEGMENTS = 32 };

/* One reading. Its segments are never empty, and are still percent-encoded. */
struct path {
    size_t count; /* may be more than are kept, which are the first PATH_MAX_SEGMENTS */
    size_t first;
    struct span ring[PATH_MAX_SEGMENTS];
};

/* What one look at a path finds. All of it is zero for nearly every path. */
struct path_traits {
    unsigned quirks;     /* that could change how it is read */
    bool has_dot;        /* it may have a format suffix, or name a script */
    bool needs_decoding; /* path_decode may make another path of it */
};

/* `raw` is a path without its query. */
struct path_traits path_traits(struct span raw);

void path_read(struct path *path, struct span raw, unsigned quirks);

/* The position of the first segment that names a script, such as index.php; or `count` if none does. */
size_t path_find_script(const struct path *path);

/* Takes `count` segments out, from position `from`. */
void path_remove(struct path *path, size_t from, size_t count);

/* Cuts the last segment short, at its last dot, and removes it if nothing is left. False if it has no dot. */
bool path_drop_suffix(struct path *path);

static inline struct span path_segment(const struct path *path, size_t index)
{
    return path->ring[(path->first + index) % PATH_MAX_SEGMENTS];
}
