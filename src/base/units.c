#include "base/units.h"

#include "base/clock.h"

#define MINUTE (60 * NS_PER_S)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define MONTH (30 * DAY)
#define YEAR (365 * DAY)
#define KIB UINT64_C(1024)
#define KB UINT64_C(1000)

struct unit {
    const char *spellings; /* the first is the one we write */
    uint64_t worth;
    uint32_t months;
};

/* Largest first. A duration is written in DAYS or less. */
enum { DAYS = 3 };
static const struct unit TIME_UNITS[] = {
    {"year years y yr yrs", YEAR, 12},
    {"month months mo mon", MONTH, 1},
    {"week weeks w wk wks", 7 * DAY, 0},
    {"d day days", DAY, 0},
    {"h hr hrs hour hours", HOUR, 0},
    {"min m mins minute minutes", MINUTE, 0},
    {"s sec secs second seconds", NS_PER_S, 0},
    {"ms msec millisecond milliseconds", NS_PER_MS, 0},
    {"us", NS_PER_US, 0},
    {"ns", 1, 0},
    {0},
};

static const struct unit SIZE_UNITS[] = {
    {"b byte bytes", 1, 0},     {"kb", KB, 0},
    {"mb", 1000 * KB, 0},       {"gb", 1000000 * KB, 0},
    {"tb", 1000000000 * KB, 0}, {"kib ki k", KIB, 0},
    {"mib mi m", KIB << 10, 0}, {"gib gi g", KIB << 20, 0},
    {"tib ti t", KIB << 30, 0}, {0},
};

static const struct unit MULTIPLES[] = {{"k", KB, 0}, {"m", 1000 * KB, 0}, {0}};
static const struct unit WHOLE_RATES[] = {
    {"rps qps", NS_PER_S, 0}, {"rpm qpm", MINUTE, 0}, {"rph", HOUR, 0}, {"rpd", DAY, 0}, {0}};

/* digits / scale, exactly. */
struct number {
    uint64_t digits, scale;
    bool too_long;
};

static bool take_char(struct span *text, char c)
{
    if (!text->len || text->ptr[0] != c)
        return false;
    *text = span_trim(span_skip(*text, 1));
    return true;
}

/* Takes the next word if it is one of `spellings`. */
static bool take_word(struct span *text, const char *spellings)
{
    size_t len = 0;
    while (len < text->len && ascii_lower(text->ptr[len]) >= 'a' && ascii_lower(text->ptr[len]) <= 'z')
        len++;
    for (struct span rest = span_of(spellings); rest.len;) {
        if (span_iequal(span_cut(&rest, ' '), span_take(*text, len))) {
            *text = span_trim(span_skip(*text, len));
            return true;
        }
    }
    return false;
}

static const struct unit *take_unit(struct span *text, const struct unit *units)
{
    for (; units->spellings; units++)
        if (take_word(text, units->spellings))
            return units;
    return NULL;
}

static size_t count_digits(struct span text)
{
    size_t count = 0;
    while (count < text.len && ascii_digit(text.ptr[count]))
        count++;
    return count;
}

static void take_digits(struct span *text, struct number *number, bool fraction)
{
    for (; text->len && ascii_digit(text->ptr[0]); *text = span_skip(*text, 1))
        number->too_long |= __builtin_mul_overflow(number->digits, 10, &number->digits) ||
                            __builtin_add_overflow(number->digits, text->ptr[0] - '0', &number->digits) ||
                            __builtin_mul_overflow(number->scale, fraction ? 10 : 1, &number->scale);
}

/* How many digits follow `mark` at the start of `text`. */
static size_t digits_after(struct span text, char mark)
{
    return text.len && text.ptr[0] == mark ? count_digits(span_skip(text, 1)) : 0;
}

/* 10, 10_000, 1.5. A comma is a decimal point in much of the world, so it may group thousands only where
 * the caller wants a whole number. */
static bool take_number(struct span *text, struct number *number, bool commas)
{
    *number = (struct number){.scale = 1};
    if (!count_digits(*text))
        return false;
    take_digits(text, number, false);
    while (digits_after(*text, '_') || (commas && number->digits && digits_after(*text, ',') == 3)) {
        *text = span_skip(*text, 1);
        take_digits(text, number, false);
    }
    if (digits_after(*text, '.')) {
        *text = span_skip(*text, 1);
        take_digits(text, number, true);
    }
    *text = span_trim(*text);
    return true;
}

/* The number times `worth`, rounded down; UINT64_MAX when that is too large. */
static uint64_t number_times(struct number number, uint64_t worth)
{
    if (number.too_long)
        return UINT64_MAX;
    unsigned __int128 product = (unsigned __int128)number.digits * worth / number.scale;
    return product < UINT64_MAX ? (uint64_t)product : UINT64_MAX;
}

static bool take_count(struct span *text, uint64_t *count, struct error *error)
{
    struct number number;
    if (!take_number(text, &number, true))
        return error_set(error, "this does not start with a whole number; write one like 100 or 10_000");
    const struct unit *multiple = take_unit(text, MULTIPLES);
    uint64_t worth = multiple ? multiple->worth : 1;
    *count = number_times(number, worth);
    if (*count == UINT64_MAX)
        return error_set(error, "this number is too large; write a smaller one");
    if (number.scale > worth)
        return error_set(error, "a count must be whole; write 10_000 for ten thousand, or 1/2s for 0.5/s");
    return true;
}

bool count_parse(struct span text, uint64_t *count, struct error *error)
{
    text = span_trim(text);
    if (!take_count(&text, count, error))
        return false;
    return !text.len || error_set(error, "this is not a whole number; write one like 100 or 10_000");
}

static bool take_money(struct span *text, uint64_t *millionths, struct error *error)
{
    struct number number;
    take_char(text, '$');
    if (!take_number(text, &number, false) || span_starts(*text, SPAN(",")))
        return error_set(error, "this is not an amount of money; write one like 20, 0.15 or 10_000");
    const struct unit *multiple = take_unit(text, MULTIPLES);
    const uint64_t worth = MONEY_SCALE * (multiple ? multiple->worth : 1);
    *millionths = number_times(number, worth);
    return number.scale <= worth ||
           error_set(error, "money is counted in millionths; use at most six decimals");
}

bool money_parse(struct span text, uint64_t *millionths, struct error *error)
{
    text = span_trim(text);
    if (!take_money(&text, millionths, error))
        return false;
    return !text.len || error_set(error, "this is not an amount of money; write a number alone, like 2.50");
}

/* Reads one or more amounts, each in a smaller unit than the last. `months` is set for whole months alone. */
static bool parse_time(struct span text, uint64_t *ns, uint32_t *months, struct error *error)
{
    const struct unit *allowed = TIME_UNITS;
    *ns = 0;
    do {
        struct number number;
        const struct unit *unit = take_number(&text, &number, false) ? take_unit(&text, allowed) : NULL;
        if (!unit)
            return error_set(error, "a length of time is a number and a unit; write one like 250ms, 10s, "
                                    "15min, 1h30m or 7d");
        if (__builtin_add_overflow(*ns, number_times(number, unit->worth), ns) || *ns > 36500 * DAY)
            return error_set(error, "this is over 100 years; write a shorter time");
        *months = allowed == TIME_UNITS && number.scale == 1 ? (uint32_t)number.digits * unit->months : 0;
        allowed = unit + 1;
    } while (text.len);
    return true;
}

bool duration_parse(struct span text, uint64_t *ns, struct error *error)
{
    uint32_t months;
    text = span_trim(text);
    *ns = 0;
    return span_equal(text, SPAN("0")) || parse_time(text, ns, &months, error);
}

static bool parse_period(struct span text, struct rate *rate, struct error *error)
{
    struct span rest = text;
    const struct unit *unit = take_unit(&rest, WHOLE_RATES);
    if (!unit) {
        take_word(&rest, "r req reqs request requests call calls token tokens unit units");
        if (!take_char(&rest, '/') && !take_word(&rest, "per every each a an in"))
            return error_set(error, "a rate is COUNT/PERIOD; write one like 10/s, 5/15min or 10_000/h");
        if (count_digits(rest))
            return parse_time(rest, &rate->period_ns, &rate->months, error);
        unit = take_unit(&rest, TIME_UNITS);
    }
    if (!unit || rest.len)
        return error_set(error, "this rate's period is unknown; write s, min, h, day, week or month, "
                                "as in 10/s or 5/15min");
    rate->period_ns = unit->worth;
    rate->months = unit->months;
    return true;
}

/* What follows a rate's count. */
static bool finish_rate(struct span text, struct rate *rate, struct error *error)
{
    if (!parse_period(text, rate, error))
        return false;
    if (!rate->count)
        return error_set(error, "the count is 0, so no request could pass; use 1 or more");
    return rate->period_ns >= NS_PER_MS || error_set(error, "the period is too short; use 1ms or more");
}

uint64_t rate_nominal_ns(struct rate rate)
{
    return rate.months ? rate.months * MONTH : rate.period_ns;
}

bool rate_parse(struct span text, struct rate *rate, struct error *error)
{
    text = span_trim(text);
    if (!count_digits(text))
        return error_set(error, "a rate starts with a count; write one like 10/s, 5/15min or 10_000/h");
    return take_count(&text, &rate->count, error) && finish_rate(text, rate, error);
}

bool money_rate_parse(struct span text, struct rate *rate, struct error *error)
{
    text = span_trim(text);
    return take_money(&text, &rate->count, error) && finish_rate(text, rate, error);
}

bool size_parse(struct span text, uint64_t *bytes, struct error *error)
{
    struct number number;
    text = span_trim(text);
    bool counted = take_number(&text, &number, false);
    const struct unit *unit = take_unit(&text, SIZE_UNITS);
    uint64_t worth = unit ? unit->worth : 1;
    if (!counted || text.len || number.scale > worth)
        return error_set(error, "this is not a size; write one like 512, 32KiB or 256MB");
    *bytes = number_times(number, worth);
    return *bytes < UINT64_MAX || error_set(error, "this size is too large; write a smaller one");
}

void duration_format(struct buf *out, uint64_t ns)
{
    const struct unit *unit = TIME_UNITS + DAYS;
    while (ns ? ns % unit->worth : unit->worth > NS_PER_S)
        unit++;
    struct span spellings = span_of(unit->spellings);
    buf_add_u64(out, ns / unit->worth);
    buf_add(out, span_cut(&spellings, ' '));
}

static void period_format(struct buf *out, struct rate rate)
{
    buf_add_char(out, '/');
    if (rate.months && rate.period_ns == YEAR)
        buf_add(out, SPAN("year"));
    else if (rate.months && rate.period_ns != rate_nominal_ns(rate))
        buf_printf(out, "%uyears", rate.months / 12);
    else if (rate.months > 1)
        buf_printf(out, "%umonths", rate.months);
    else if (rate.months)
        buf_add(out, SPAN("month"));
    else if (rate.period_ns == DAY)
        buf_add(out, SPAN("day"));
    else if (rate.period_ns == HOUR)
        buf_add(out, SPAN("h"));
    else if (rate.period_ns == MINUTE || rate.period_ns == NS_PER_S)
        buf_add(out, rate.period_ns == MINUTE ? SPAN("min") : SPAN("s"));
    else
        duration_format(out, rate.period_ns);
}

void rate_format(struct buf *out, struct rate rate)
{
    buf_add_u64(out, rate.count);
    period_format(out, rate);
}

void money_format(struct buf *out, uint64_t millionths)
{
    unsigned fraction = millionths % MONEY_SCALE;
    int decimals = 6;
    for (; decimals > 2 && fraction % 10 == 0; decimals--)
        fraction /= 10;
    buf_add_u64(out, millionths / MONEY_SCALE);
    if (fraction)
        buf_printf(out, ".%0*u", decimals, fraction);
}

void money_rate_format(struct buf *out, struct rate rate)
{
    money_format(out, rate.count);
    period_format(out, rate);
}

void size_format(struct buf *out, uint64_t bytes)
{
    static const char *const NAMES[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t power = 0;
    for (; bytes && bytes % KIB == 0 && power + 1 < COUNT_OF(NAMES); power++)
        bytes /= KIB;
    buf_add_u64(out, bytes);
    buf_add(out, span_of(NAMES[power]));
}
