#include "client/header_values.h"

#include "base/rfc3339.h"
#include "base/units.h"
#include "http/date.h"

enum { COUNT_DIGITS = 15 };

/* Unix nanoseconds overflow in 2262. */
#define LAST_SECOND INT64_C(9000000000)

struct decimal {
    uint64_t whole; /* saturates */
    uint64_t billionths;
};

static struct span take_digits(struct span *rest)
{
    size_t len = 0;
    while (len < rest->len && ascii_digit(rest->ptr[len]))
        len++;
    const struct span digits = span_take(*rest, len);
    *rest = span_skip(*rest, len);
    return digits;
}

static uint64_t take_fraction(struct span *rest)
{
    if (rest->len < 2 || rest->ptr[0] != '.' || !ascii_digit(rest->ptr[1]))
        return 0;
    *rest = span_skip(*rest, 1);
    const struct span digits = take_digits(rest);
    uint64_t billionths = 0;
    for (size_t i = 0; i < 9; i++)
        billionths = billionths * 10 + (i < digits.len ? digits.ptr[i] - '0' : 0);
    return billionths;
}

static bool decimal_read(struct span text, struct decimal *number)
{
    const struct span digits = take_digits(&text);
    if (!span_to_u64(digits, &number->whole))
        number->whole = UINT64_MAX;
    number->billionths = take_fraction(&text);
    return digits.len && !text.len;
}

/* `unit_ns` is a second or less. */
static int64_t decimal_ns(struct decimal number, uint64_t unit_ns)
{
    const uint64_t whole = MIN(number.whole, LAST_SECOND * NS_PER_S / unit_ns);
    return (int64_t)(whole * unit_ns + number.billionths * unit_ns / NS_PER_S);
}

int64_t count_read(struct span text)
{
    struct decimal number;
    const bool good = decimal_read(text, &number) && take_digits(&text).len <= COUNT_DIGITS;
    return good ? (int64_t)number.whole : UNKNOWN;
}

int64_t delay_read(struct span text, uint64_t unit_ns)
{
    struct decimal number;
    return decimal_read(text, &number) ? MIN(decimal_ns(number, unit_ns), LONGEST_DELAY_NS) : UNKNOWN;
}

static int64_t seconds_ns(int64_t seconds)
{
    return MAX(0, MIN(seconds, LAST_SECOND)) * (int64_t)NS_PER_S;
}

int64_t date_read(struct span text)
{
    int64_t seconds;
    return text.len && http_date_parse(text, &seconds) ? seconds_ns(seconds) : UNKNOWN;
}

static int64_t rfc3339_read(struct span text)
{
    struct parsed_time time;
    return rfc3339_parse(text, &RFC3339_SYNTAX, &time) ? seconds_ns(time.unix_s) + time.fraction_ns : UNKNOWN;
}

static struct time_value until(int64_t instant_ns, int64_t unix_ns)
{
    if (instant_ns == UNKNOWN)
        return (struct time_value){UNKNOWN, false};
    return (struct time_value){MAX(0, MIN(instant_ns - unix_ns, LONGEST_DELAY_NS)), true};
}

struct time_value time_value_read(struct span text, int64_t unix_ns, bool epochs)
{
    struct decimal number;
    if (decimal_read(text, &number)) {
        if (epochs && number.whole >= LEAST_EPOCH_S)
            return until(decimal_ns(number, number.whole < LEAST_EPOCH_MS ? NS_PER_S : NS_PER_MS), unix_ns);
        return (struct time_value){delay_read(text, NS_PER_S), false};
    }
    uint64_t duration_ns;
    struct error ignored;
    if (text.len && ascii_digit(text.ptr[0]) && duration_parse(text, &duration_ns, &ignored))
        return (struct time_value){(int64_t)MIN(duration_ns, (uint64_t)LONGEST_DELAY_NS), false};
    const int64_t date_ns = date_read(text);
    return until(date_ns == UNKNOWN ? rfc3339_read(text) : date_ns, unix_ns);
}
