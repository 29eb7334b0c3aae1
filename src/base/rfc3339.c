#include "base/rfc3339.h"

#include <time.h>

#include "base/buf.h"
#include "base/clock.h"

static char *put_digits(char *out, int value, int count, char follower)
{
    for (int i = count - 1; i >= 0; i--, value /= 10)
        out[i] = (char)('0' + value % 10);
    out[count] = follower;
    return out + count + 1;
}

/* By hand, since strftime would cost more than all the rest of a log line. */
static char *put_time(char *out, uint64_t unix_s, char follower)
{
    struct tm utc = {0};
    gmtime_r(&(time_t){(time_t)unix_s}, &utc);
    out = put_digits(out, utc.tm_year + 1900, 4, '-');
    out = put_digits(out, utc.tm_mon + 1, 2, '-');
    out = put_digits(out, utc.tm_mday, 2, 'T');
    out = put_digits(out, utc.tm_hour, 2, ':');
    out = put_digits(out, utc.tm_min, 2, ':');
    return put_digits(out, utc.tm_sec, 2, follower);
}

struct span rfc3339_format(uint64_t unix_ns, char text[RFC3339_SIZE])
{
    char *end = put_time(text, unix_ns / NS_PER_S, '.');
    end = put_digits(end, (int)(unix_ns / NS_PER_MS % 1000), 3, 'Z');
    *end = '\0';
    return (struct span){text, (size_t)(end - text)};
}

struct span rfc3339_format_ns(uint64_t unix_ns, char text[RFC3339_EXACT_SIZE])
{
    char *end = put_digits(put_time(text, unix_ns / NS_PER_S, '.'), (int)(unix_ns % NS_PER_S), 9, 'Z');
    *end = '\0';
    return (struct span){text, (size_t)(end - text)};
}

struct span rfc3339_format_s(uint64_t unix_s, char text[RFC3339_SIZE])
{
    char *end = put_time(text, unix_s, 'Z');
    *end = '\0';
    return (struct span){text, (size_t)(end - text)};
}

const struct time_syntax RFC3339_SYNTAX = {
    .dates = (const char *const[]){"%Y-%m-%d", NULL},
    .separators = "T",
    .clocks = (const char *const[]){"%H:%M:%S", "%H:%M", NULL},
    .zones = (const char *const[]){"%z", NULL},
};

struct parser {
    const struct time_syntax *syntax;
    const char *rest;
    struct tm time;
};

static bool take_any(struct parser *parser, const char *const *formats)
{
    for (; *formats; formats++) {
        struct tm trial = parser->time;
        const char *rest = strptime(parser->rest, *formats, &trial);
        if (rest && trial.tm_year + 1900 >= parser->syntax->least_year) {
            parser->time = trial;
            parser->rest = rest;
            return true;
        }
    }
    return false;
}

static uint32_t take_fraction_ns(struct parser *parser)
{
    if (*parser->rest != '.' || !(parser->syntax->lenient || ascii_digit(parser->rest[1])))
        return 0;
    uint32_t fraction_ns = 0, unit_ns = NS_PER_S;
    while (ascii_digit(*++parser->rest)) {
        unit_ns /= 10;
        fraction_ns += (uint32_t)(*parser->rest - '0') * unit_ns;
    }
    return fraction_ns;
}

static bool take_time_of_day(struct parser *parser, uint32_t *fraction_ns)
{
    if (!*parser->rest)
        return parser->syntax->lenient;
    if (!strchr(parser->syntax->separators, *parser->rest++) || !take_any(parser, parser->syntax->clocks))
        return false;
    *fraction_ns = take_fraction_ns(parser);
    return take_any(parser, parser->syntax->zones);
}

bool rfc3339_parse(struct span text, const struct time_syntax *syntax, struct parsed_time *parsed)
{
    char copy[64] = "";
    if (text.len >= sizeof copy)
        return false;
    const char *end = put_span(copy, text);
    struct parser parser = {.syntax = syntax, .rest = copy};
    *parsed = (struct parsed_time){0};
    if (!take_any(&parser, syntax->dates) || !take_time_of_day(&parser, &parsed->fraction_ns))
        return false;
    const struct tm written = parser.time;
    parsed->unix_s = timegm(&parser.time) - written.tm_gmtoff;
    parsed->day_exists = parser.time.tm_mday == written.tm_mday;
    return parser.rest == end;
}
