/* Dates and times as RFC 3339 writes them, and the near relatives that other programs write. */
#pragma once

#include "base/span.h"

/* In UTC. The first RFC3339_DATE_LEN bytes are the date alone. */
enum { RFC3339_SIZE = sizeof "2000-01-01T00:00:00.000Z", RFC3339_DATE_LEN = sizeof "2000-01-01" - 1 };

/* With milliseconds, or in whole seconds. Each returns `text`, which it ends with a NUL. */
struct span rfc3339_format(uint64_t unix_ns, char text[RFC3339_SIZE]);
struct span rfc3339_format_s(uint64_t unix_s, char text[RFC3339_SIZE]);

enum { RFC3339_EXACT_SIZE = sizeof "2000-01-01T00:00:00.000000000Z" };
struct span rfc3339_format_ns(uint64_t unix_ns, char text[RFC3339_EXACT_SIZE]);

/* A time is a date, a separator, a time of day, perhaps a fraction of a second, and a zone. Each list holds
 * formats for strptime and ends with NULL. The first format that fits is taken. */
struct time_syntax {
    const char *const *dates;
    const char *separators;
    const char *const *clocks, *const *zones;
    int least_year;
    bool lenient; /* a date may stand alone, and a decimal point may have no digits after it */
};

/* RFC 3339 itself, but that the seconds may be left out, as Jira does. */
extern const struct time_syntax RFC3339_SYNTAX;

struct parsed_time {
    int64_t unix_s;
    uint32_t fraction_ns;
    bool day_exists; /* false for 30 February, which is read as a day in March */
};

/* False unless all of `text` fits, and is under 64 bytes. A time with no zone is in UTC. */
bool rfc3339_parse(struct span text, const struct time_syntax *syntax, struct parsed_time *parsed);
