/* The requests of a job, from the file of --requests or --input. */
#pragma once

#include "cli/fetch/entry.h"
#include "cli/fetch/lines.h"
#include "cli/fetch/urls.h"

struct source {
    struct lines lines;
    struct url_reader reader;
    bool json;
    struct span base;
    struct span query; /* to add to each URL */
};

/* Its owner has set `json`, `base` and `query`, and zeroed the rest. Whatever it returns, call source_fini.
 */
bool source_open(struct source *source, const char *path, struct error *error);

/* The same for URLs from the command line. */
bool source_open_words(struct source *source, char **words, size_t count, struct error *error);
void source_fini(struct source *source);

/* False at the end, and after setting `lines.error`. */
bool source_next(struct source *source, struct entry *entry);
void source_rewind(struct source *source);

/* Sets `lines.error` to a fault of the latest line, and is false. */
bool source_fail(struct source *source, const char *fault);
