#include "base/time_zone.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"

enum { FILE_MOST_BYTES = 1 << 20 };

static _Atomic(struct time_zone *) loaded;

/* A zone's name starts with a capital. The folder's other files do not, such as localtime, which differs
 * between machines, and those under right/, which count leap seconds. */
static bool is_zone_name(struct span name)
{
    for (size_t i = 0; i < name.len; i++) {
        const char c = ascii_lower(name.ptr[i]);
        if ((c < 'a' || c > 'z') && !ascii_digit(c) && c != '/' && c != '_' && c != '+' && c != '-')
            return false;
    }
    return name.len && name.len <= TIME_ZONE_NAME_MOST && *name.ptr >= 'A' && *name.ptr <= 'Z' &&
           !span_contains(name, "//");
}

static struct time_zone *read_zone(const char *folder, struct span name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%.*s", folder, SPAN_ARG(name));
    struct buf file = {0};
    const bool is_read = file_read(path, FILE_MOST_BYTES, &file, &(struct error){0});
    struct time_zone *zone = is_read ? tzif_parse(buf_span(&file)) : NULL;
    buf_fini(&file);
    return zone;
}

/* It needs no tzdata. */
static struct time_zone *new_utc(void)
{
    struct time_zone *zone = calloc(1, sizeof *zone + sizeof *zone->offsets);
    if (zone)
        zone->offsets[zone->count++].from_s = INT64_MIN;
    return zone;
}

static struct time_zone *load(struct span name, struct error *error)
{
    const char *folder = getenv("TZDIR");
    if (!folder || !*folder)
        folder = "/usr/share/zoneinfo";
    struct time_zone *zone = NULL;
    if (is_zone_name(name))
        zone = span_equal(name, SPAN("UTC")) ? new_utc() : read_zone(folder, name);
    if (zone) {
        put_span(zone->name, name);
        return zone;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/UTC", folder);
    if (access(path, R_OK) != 0)
        error_format(error, "there are no time zones in %s; install tzdata", folder);
    else
        error_format(error, "there is no time zone \"%.*s\"; give a name such as Europe/Kyiv or UTC",
                     SPAN_ARG(span_take(name, TIME_ZONE_NAME_MOST)));
    return NULL;
}

const struct time_zone *time_zone_get(struct span name, struct error *error)
{
    struct time_zone *first = atomic_load(&loaded); /* sees all that the exchange below published */
    for (const struct time_zone *zone = first; zone; zone = zone->next)
        if (span_equal(span_of(zone->name), name))
            return zone;
    /* Two threads may each add the same zone, which is harmless. */
    struct time_zone *zone = load(name, error);
    if (!zone)
        return NULL;
    do
        zone->next = first;
    while (!atomic_compare_exchange_weak(&loaded, &first, zone));
    return zone;
}
