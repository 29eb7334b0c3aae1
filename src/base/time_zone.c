#include "base/time_zone.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum { NAME_MOST = 64 };

/* A zone's name starts with a capital. The folder's other files do not, such as localtime, which differs
 * between machines, and those under right/, which count leap seconds. */
static bool is_zone_name(struct span name)
{
    for (size_t i = 0; i < name.len; i++) {
        const char c = ascii_lower(name.ptr[i]);
        if ((c < 'a' || c > 'z') && !ascii_digit(c) && c != '/' && c != '_' && c != '+' && c != '-')
            return false;
    }
    return name.len && name.len <= NAME_MOST && *name.ptr >= 'A' && *name.ptr <= 'Z' &&
           !span_contains(name, "//");
}

/* RFC 8536, section 3.1. */
static bool is_zone_file(const char *folder, struct span name)
{
    char path[PATH_MAX], magic[4];
    snprintf(path, sizeof path, "%s/%.*s", folder, SPAN_ARG(name));
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    const size_t len = fread(magic, 1, sizeof magic, file);
    fclose(file);
    return span_equal((struct span){magic, len}, SPAN("TZif"));
}

bool time_zone_check(struct span name, struct error *error)
{
    const char *folder = getenv("TZDIR");
    if (!folder || !*folder)
        folder = "/usr/share/zoneinfo";
    if (span_equal(name, SPAN("UTC")) || (is_zone_name(name) && is_zone_file(folder, name)))
        return true;
    if (!is_zone_file(folder, SPAN("UTC")))
        return error_set(error, "there are no time zones in %s; install tzdata", folder);
    return error_set(error, "there is no time zone \"%.*s\"; give a name such as Europe/Kyiv or UTC",
                     SPAN_ARG(span_take(name, NAME_MOST)));
}
