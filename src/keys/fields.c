#include "keys/fields.h"

#include "base/clock.h"
#include "base/printable.h"
#include "base/rfc3339.h"
#include "base/secret.h"

/* The year 2501. Exports write never as a later date, such as 9999-12-31, which would not fit in nanoseconds.
 */
#define NEVER_FROM_S UINT64_C(16756761600)

enum { YEAR_9999_DAY = 2932532 }; /* its first, counted from 1970 */

bool key_check_text(const char *what, struct span text, struct error *error)
{
    if (text.len > KEY_TEXT_MOST)
        return error_set(error, "the %s is %zu bytes long; shorten it to %d", what, text.len, KEY_TEXT_MOST);
    if (secret_looks_generated(text))
        return error_set(error, "the %s is a key's secret, which would be stored and logged; give a name",
                         what);
    const unsigned char *bytes = (const unsigned char *)text.ptr;
    for (size_t i = 0; i < text.len; i++) {
        const bool c1_control = i > 0 && bytes[i - 1] == 0xc2 && bytes[i] >= 0x80 && bytes[i] < 0xa0;
        if (bytes[i] < ' ' || bytes[i] == 0x7f || c1_control)
            return error_set(error, "the %s has a line break, tab or other control character; remove it",
                             what);
    }
    if (!text_is_utf8(text))
        return error_set(error, "the %s is not UTF-8 text; convert it to UTF-8", what);
    return true;
}

static struct span cut_scope(struct span *rest)
{
    size_t len = 0;
    while (len < rest->len && rest->ptr[len] != ' ' && rest->ptr[len] != ',')
        len++;
    const struct span scope = span_take(*rest, len);
    *rest = span_skip(*rest, MIN(len + 1, rest->len));
    return scope;
}

static bool has_scope(struct span scopes, struct span scope)
{
    while (scopes.len)
        if (span_equal(span_cut(&scopes, ' '), scope))
            return true;
    return false;
}

/* RFC 6749, section 3.3. A bracket at the start is what an export makes of an array. */
static bool is_scope(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if ((unsigned char)text.ptr[i] <= ' ' || (unsigned char)text.ptr[i] > '~')
            return false;
    return !span_has_any(text, "\"\\") && !span_has_any(span_take(text, 1), "[{");
}

bool key_parse_scopes(struct span text, struct buf *out, struct error *error)
{
    const size_t start = out->len;
    while (text.len) {
        const struct span scope = cut_scope(&text);
        if (!is_scope(scope))
            return error_set(error,
                             "a scope starts with a bracket, or has a quote, a backslash or a character "
                             "outside visible ASCII; write scopes as in: admin orders:read");
        if (!scope.len || has_scope(span_skip(buf_span(out), start), scope))
            continue;
        if (out->len > start)
            buf_add_char(out, ' ');
        buf_add(out, scope);
        if (out->len - start > KEY_SCOPES_MOST)
            return error_set(error, "a key's scopes may be %d bytes long in all", KEY_SCOPES_MOST);
    }
    return !out->failed || error_set(error, "out of memory");
}

/* A date in one of the `dates` formats, perhaps with "T12:00:00.5" or " 9:30 PM", and then "+02:00" or "
 * UTC". */
static bool parse_date(const char *text, const char *const *dates, uint64_t *unix_s)
{
    static const char *const clocks[] = {"%I:%M:%S %p", "%I:%M %p", "%H:%M:%S", "%H:%M", NULL};
    static const char *const zones[] = {"%z UTC", "%z", " UTC", " GMT", "", NULL};
    /* Without a least year, 04/03/30 would be a day in the year 4. */
    const struct time_syntax syntax = {dates, "Tt ,", clocks, zones, .least_year = 1970, .lenient = true};
    struct parsed_time time;
    if (!rfc3339_parse(span_of(text), &syntax, &time))
        return false;
    *unix_s = (uint64_t)time.unix_s;
    return time.unix_s > 0 && time.day_exists;
}

/* Seconds, milliseconds, microseconds or nanoseconds, told apart by their size: from 2001 on. */
static bool parse_unix_time(struct span text, uint64_t *unix_s)
{
    uint64_t fraction;
    if (!span_to_u64(span_cut(&text, '.'), unix_s) || (text.len && !span_to_u64(text, &fraction)))
        return false;
    while (*unix_s >= 1000 * UINT64_C(1000000000))
        *unix_s /= 1000;
    /* Far ahead, only the year 9999 is a way to write never. The rest are other formats: 20301231180000. */
    return *unix_s >= 1000000000 && (*unix_s < NEVER_FROM_S || *unix_s / 86400 - YEAR_9999_DAY <= 365);
}

static bool parse_time(struct span text, uint64_t *unix_s, struct error *error)
{
    static const char *const plain[] = {"%Y-%m-%d", "%Y/%m/%d",  "%Y.%m.%d", "%d.%m.%Y",     "%d %b %Y",
                                        "%d-%b-%Y", "%b %d, %Y", "%b %d %Y", "%a, %d %b %Y", NULL};
    static const char *const day_first[] = {"%d/%m/%Y", "%d-%m-%Y", NULL};
    static const char *const month_first[] = {"%m/%d/%Y", "%m-%d-%Y", NULL};
    char copy[64] = "";
    if (text.len < sizeof copy)
        put_span(copy, text);
    if (parse_unix_time(text, unix_s) || parse_date(copy, plain, unix_s))
        return true;
    uint64_t other_s;
    if (parse_date(copy, day_first, unix_s)) {
        if (parse_date(copy, month_first, &other_s) && other_s != *unix_s)
            return error_set(error,
                             "the expiry could have its day or its month first; write it as 2030-12-31");
        return true;
    }
    if (parse_date(copy, month_first, unix_s))
        return true;
    return error_set(error, "the expiry is not understood; write a duration such as 90d, a date such as "
                            "2030-12-31, a time such as 2030-12-31T18:00:00Z, or never");
}

bool key_parse_expiry(struct span text, uint64_t now_ns, uint64_t *expires_s, struct error *error)
{
    uint64_t after_ns;
    text = span_trim(text);
    if (span_iequal(text, SPAN("never")) || span_iequal(text, SPAN("infinity")))
        *expires_s = 0;
    else if (duration_parse(text, &after_ns, error) && after_ns > 0 && after_ns <= UINT64_MAX - now_ns)
        *expires_s = divide_up(now_ns + after_ns, NS_PER_S);
    else if (!parse_time(text, expires_s, error))
        return false;
    if (*expires_s >= NEVER_FROM_S)
        *expires_s = 0;
    return true;
}

bool key_name_tiers(const struct config *config, struct error *error)
{
    for (size_t i = 0; i < config->tier_count; i++)
        error_format(error, "%s%s %s", error->text, i ? "," : "; use one of:", config->tiers[i].name.ptr);
    if (!config->path)
        error_format(error, "%s (these are the built-in tiers; -c FILE reads your own)", error->text);
    return false;
}

bool key_new_ids(size_t count, uint64_t *first, struct error *error)
{
    if (!random_fill(first, sizeof *first))
        return error_set(error, "the system has no randomness to make a key from");
    *first = *first % (INT64_MAX - count) + 1;
    return true;
}
