#include "simulate/log/times.h"

#include "base/buf.h"
#include "base/clock.h"
#include "base/rfc3339.h"

#define EARLIEST_S INT64_C(31536000) /* 1971 */
#define LATEST_S INT64_C(7258118400) /* 2200 */

static const struct time_syntax LOG_SYNTAX = {
    .dates = (const char *const[]){"%d/%b/%Y", "%Y-%m-%d", NULL},
    .separators = ":T ",
    .clocks = (const char *const[]){"%H:%M:", NULL},
    .zones = (const char *const[]){"%z", NULL},
};

static size_t count_digits(struct span text)
{
    size_t count = 0;
    while (count < text.len && ascii_digit(text.ptr[count]))
        count++;
    return count;
}

static struct span take_digits(struct span *text)
{
    const struct span digits = span_take(*text, count_digits(*text));
    *text = span_skip(*text, digits.len);
    return digits;
}

/* Takes a decimal point and its digits, if they come next. */
static uint64_t take_fraction(struct span *text, uint64_t unit)
{
    if (!span_starts(*text, SPAN(".")))
        return 0;
    *text = span_skip(*text, 1);
    const struct span digits = take_digits(text);
    uint64_t fraction = 0;
    for (size_t at = 0; at < digits.len; at++) {
        unit /= 10;
        fraction += (uint64_t)(digits.ptr[at] - '0') * unit;
    }
    return fraction;
}

bool log_number_parse(struct span text, uint64_t unit_ns, uint64_t *ns)
{
    uint64_t whole, places = 0;
    if (!span_to_u64(take_digits(&text), &whole) || __builtin_mul_overflow(whole, unit_ns, ns) ||
        *ns > INT64_MAX)
        return false;
    *ns += take_fraction(&text, unit_ns);
    if (text.len == 0)
        return true;
    if (!span_istarts(text, SPAN("e-")) || !span_to_u64(span_skip(text, 2), &places))
        return false;
    for (; places > 0 && *ns > 0; places--)
        *ns /= 10;
    return true;
}

/* A time without its seconds. */
static bool find_minute(struct span before, struct span zone, struct minute_cache *cache)
{
    if (before.len + zone.len >= sizeof cache->text)
        return false;
    char text[sizeof cache->text];
    const struct span minute = {text, (size_t)(put_span(put_span(text, before), zone) - text)};
    if (span_equal(minute, (struct span){cache->text, cache->len}))
        return true;
    struct parsed_time parsed;
    if (!rfc3339_parse(minute, &LOG_SYNTAX, &parsed) || !parsed.day_exists || parsed.unix_s < EARLIEST_S ||
        parsed.unix_s >= LATEST_S)
        return false;
    put_span(cache->text, minute);
    cache->len = minute.len;
    cache->ns = (uint64_t)parsed.unix_s * NS_PER_S;
    return true;
}

static bool parse_date(struct span text, size_t seconds_at, struct minute_cache *cache, struct log_time *time)
{
    struct span rest = span_skip(text, MIN(seconds_at, text.len));
    const struct span digits = take_digits(&rest);
    uint64_t seconds;
    if (digits.len != 2 || !span_to_u64(digits, &seconds) || seconds > 60)
        return false;
    time->has_fraction = span_starts(rest, SPAN("."));
    const uint64_t fraction_ns = take_fraction(&rest, NS_PER_S);
    if (!find_minute(span_take(text, seconds_at), rest, cache))
        return false;
    time->ns = cache->ns + seconds * NS_PER_S + fraction_ns;
    return true;
}

bool log_time_parse(struct span text, struct minute_cache *cache, struct log_time *time)
{
    const size_t digits = count_digits(text);
    if (digits == 2)
        return parse_date(text, strlen("15/Jan/2027:08:00:"), cache, time);
    if (digits == 4)
        return parse_date(text, strlen("2027-01-15T08:00:"), cache, time);
    uint64_t unit_ns = NS_PER_S;
    for (size_t more = digits; more > 10 && unit_ns > 1; more -= 3)
        unit_ns /= 1000;
    time->has_fraction = digits < text.len || unit_ns < NS_PER_S;
    return log_number_parse(text, unit_ns, &time->ns) && time->ns >= EARLIEST_S * NS_PER_S &&
           time->ns < LATEST_S * NS_PER_S;
}
