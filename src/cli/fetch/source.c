#include "cli/fetch/source.h"

#include <errno.h>

#include "cli/fetch/output.h"

bool source_open(struct source *source, const char *path, struct error *error)
{
    lines_init(&source->lines, lines_open_file(path), path, MOST_LINE_BYTES);
    source->reader.csv = urls_is_csv(path);
    return source->lines.fd >= 0 || error_set(error, "cannot read %s: %s", path, strerror(errno));
}

bool source_open_words(struct source *source, char **words, size_t count, struct error *error)
{
    lines_init(&source->lines, open_nameless(), "the command line", MOST_LINE_BYTES);
    const int fd = source->lines.fd;
    bool written = fd >= 0;
    for (size_t i = 0; written && i < count; i++)
        written = write_all(fd, span_of(words[i])) && write_all(fd, SPAN("\n"));
    return written || error_set(error, "cannot make a temporary file in $TMPDIR: %s", strerror(errno));
}

void source_fini(struct source *source)
{
    lines_fini(&source->lines);
    url_reader_fini(&source->reader);
}

bool source_fail(struct source *source, const char *fault)
{
    return error_set(&source->lines.error, "%s:%zu: %s", source->lines.name, source->lines.number, fault);
}

/* Sets `found` unless the line is blank, a comment or a heading. */
static bool read_line(struct source *source, struct span line, struct entry *entry, bool *found,
                      struct error *why)
{
    if (source->json) {
        line = urls_trim(line);
        *found = line.len && line.ptr[0] != '#';
        return !*found || (entry_parse(entry, line, source->base, source->query, why) &&
                           url_reader_check_origin(&source->reader, entry->url, why));
    }
    struct span url;
    if (!url_reader_take(&source->reader, line, &url, why))
        return false;
    *found = url.len;
    return !*found || entry_of_url(entry, url, source->query, why);
}

bool source_next(struct source *source, struct entry *entry)
{
    struct error why;
    bool found = false;
    for (struct span line; !found && lines_next(&source->lines, &line);)
        if (!read_line(source, line, entry, &found, &why))
            return source_fail(source, why.text);
    return found;
}

void source_rewind(struct source *source)
{
    lines_rewind(&source->lines);
    source->reader.begun = false;
}
