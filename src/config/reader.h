/* Reads nodes as typed values. Each function returns false, or NULL, once it has described a mistake, and
 * what it returns belongs to the configuration. */
#pragma once

#include "base/clock.h"
#include "config/config.h"
#include "config/document.h"

struct reader {
    struct config *config;
    struct error *error;
    bool to_serve;
    struct span folder;             /* the file's, with its slash; or empty */
    struct buf declared;            /* of struct declaration: the limits so far */
    struct buf upstreams;           /* of pointers to the upstream groups so far */
    struct buf variables;           /* of pointers to the variables of conditions so far */
    struct buf overlapping;         /* of struct route_entry: with the pattern being checked */
    uint16_t latest_declared[1024]; /* by a hash of the name: a position in `declared`, from 1 */
};

/* Where a node comes from when the file leaves its setting out. */
#define DEFAULTS_SOURCE "(defaults)"

static inline bool node_is_default(const struct node *node)
{
    return strcmp(node->place.source, DEFAULTS_SOURCE) == 0;
}

/* Describes a mistake in a value, after the setting's name. Is false. */
void reader_format(struct reader *r, const struct node *node, const char *format, ...) PRINTF_LIKE(3, 4);
#define reader_fail(r, node, ...) (reader_format(r, node, __VA_ARGS__), error_false())

#define TOO_LARGE "there is not enough memory for the configuration; shorten it"

/* Zeroed room for `count` items, on behalf of `node`. */
void *reader_alloc(struct reader *r, const struct node *node, size_t count, size_t size);

/* A copy of `text`, with a NUL after it, that the caller may change; the second is in lower case. */
char *reader_copy(struct reader *r, const struct node *node, struct span text);
char *reader_lower(struct reader *r, const struct node *node, struct span text);

/* `path`, from the file's folder if the node is in the file. */
const char *reader_path(struct reader *r, const struct node *node, struct span path);

/* Adds `size` bytes to one of the reader's buffers. */
bool reader_append(struct reader *r, const struct node *node, struct buf *buf, const void *item, size_t size);

/* One setting of a map, and where its value goes. A table of them ends with one that has no name. */
struct setting;
typedef bool setting_fn(struct reader *r, const struct node *node, const struct setting *setting);

struct setting {
    const char *name;
    setting_fn *read;
    void *into;
    uint64_t least, most;
    const char *words; /* for read_choice */
};

/* Reads the settings that `map` has, in the table's order. Any other is a mistake. */
bool read_settings(struct reader *r, const struct node *map, const struct setting *table);

/* As read_settings, but the table's first setting is required, and its value alone stands for the map. */
bool read_short_or_long(struct reader *r, const struct node *node, const struct setting *table);

setting_fn read_string, read_path, read_readable_path, read_switch, read_choice, read_count, read_duration,
    read_size;

/* Rows of a table. The compound literals make the compiler check each pointer's type. */
/* clang-format off */
#define SETTING(key, function, to) {.name = (key), .read = (function), .into = (to)}
#define RANGED(key, function, to, low, high) \
    {.name = (key), .read = (function), .into = (to), .least = (low), .most = (high)}
/* One that read_settings accepts, and leaves for its caller to read. */
#define DEFERRED_SETTING(key) {.name = (key)}
#define STRING_SETTING(key, to) SETTING(key, read_string, (const char **){to})
#define PATH_SETTING(key, to) SETTING(key, read_path, (const char **){to})
/* A file that a gateway must be able to read. */
#define FILE_SETTING(key, to) SETTING(key, read_readable_path, (const char **){to})
#define SWITCH_SETTING(key, to) SETTING(key, read_switch, (bool *){to})
#define COUNT_SETTING(key, to, low, high) RANGED(key, read_count, (uint32_t *){to}, low, high)
#define SIZE_SETTING(key, to, low, high) RANGED(key, read_size, (uint64_t *){to}, low, high)
#define DURATION_SETTING(key, to) RANGED(key, read_duration, (uint64_t *){to}, NS_PER_MS, WEIR_MAX_PERIOD)
#define LONGEST_TIMEOUT_NS (NS_PER_S * 86400 * 7)
#define TIMEOUT_SETTING(key, to) RANGED(key, read_duration, (uint64_t *){to}, NS_PER_MS, LONGEST_TIMEOUT_NS)
/* Stores the word's position in `list`, from 1, in an enum or an unsigned. */
#define CHOICE_SETTING(key, to, list) \
    {.name = (key), .read = read_choice, .into = (unsigned *){to}, .words = (list)}
/* clang-format on */

/* A single value that is not blank, trimmed, with ${NAME} replaced, and followed by a NUL. */
bool read_text(struct reader *r, const struct node *node, struct span *text);

bool read_number(struct reader *r, const struct node *node, uint64_t least, uint64_t most, uint64_t *number);

/* The position of `word`, in any letter case, among `words` such as "optional, required"; from 1, else 0. */
unsigned word_index(const char *words, struct span word);

/* Whether the node is a single value among `words`. It never fails: reading the value does that. */
bool node_is_word(struct reader *r, const struct node *node, const char *words);

#define OFF_WORDS "off, false, no, none"

/* Takes a single value for a list of one, and splits each value at its commas, also those that come from
 * ${NAME}. There must be from `least` to `most` items. */
bool read_list(struct reader *r, const struct node *node, size_t least, size_t most, struct node *list);

/* As read_list, for values that may hold a comma. `cut` takes the next item from the text. */
typedef struct span list_cut_fn(struct span *rest);
bool read_list_cut_by(struct reader *r, const struct node *node, list_cut_fn *cut, size_t least, size_t most,
                      struct node *list);

/* As read_list, and returns an array of `*count` items of `size` bytes, each zeroed and passed to `read`. */
typedef bool item_fn(struct reader *r, const struct node *node, void *item);
void *read_array(struct reader *r, const struct node *node, size_t least, size_t most, item_fn *read,
                 size_t size, size_t *count);

/* Checks that the node is a map, or empty. `example` shows one. */
bool expect_map(struct reader *r, const struct node *node, const char *example);

/* Checks that a node's key can name a tier or limit, and copies it. */
bool read_own_name(struct reader *r, const struct node *entry, struct span *name);

/* Checks that `name`, a part of the node's value, can name a header, and copies it in lower case. */
bool read_header_name(struct reader *r, const struct node *node, struct span name, struct span *lowered);

/* Splits a value like header:X-Tenant, and finds it among `kinds` such as "ip, header:NAME", from 0.
 * A header's name is checked, and put in lower case. */
bool read_kind_and_name(struct reader *r, const struct node *node, const char *kinds, unsigned *kind,
                        struct span *name);

/* Adds `text` to `out` with each ${NAME} or ${NAME:-default} replaced. $${ stands for ${ itself. What the
 * environment gives is never expanded again, read as YAML, or put in `error`. */
bool environment_expand(struct buf *out, struct span text, struct error *error);
