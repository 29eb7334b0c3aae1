#include "store/placeholder.h"

/* Each list is a text with a bar after each entry. */
static bool any_of(struct span list, bool (*fits)(struct span text, struct span entry), struct span text)
{
    while (list.len)
        if (fits(text, span_cut(&list, '|')))
            return true;
    return false;
}

static bool contains(struct span text, struct span part)
{
    return text.len >= part.len && memmem(text.ptr, text.len, part.ptr, part.len);
}

static bool consists_of(struct span text, const char *characters)
{
    for (size_t i = 0; i < text.len; i++)
        if (!strchr(characters, text.ptr[i]))
            return false;
    return true;
}

/* (null), [NULL], <nil> and 'None' are the words within. */
static struct span unwrapped(struct span text)
{
    while (text.len >= 2 && strchr("([<{'\"_*", text.ptr[0]) && strchr(")]>}'\"_*", text.ptr[text.len - 1]))
        text = (struct span){text.ptr + 1, text.len - 2};
    return text;
}

/* A million rows are read in a second, so most values must be told from the lists at a glance. */
static bool may_be_word(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.ptr[i] > '0' && text.ptr[i] <= '9')
            return false;
    return true;
}

static bool is_listed(struct span text, struct span words)
{
    return may_be_word(text) && any_of(words, span_iequal, unwrapped(text));
}

bool is_placeholder(struct span text)
{
    const struct span words =
        SPAN("null|nil|none|undefined|unknown|empty|blank|missing|unset|not set|no value|not available|"
             "n/a|n.a.|tbd|\\N|\\\\N|dbnull|system.dbnull|object object|\u2013|\u2014|\u2205|\u2400|"
             "#n/a|#na|#null!|#ref!|#value!|#name?|#num!|#div/0!|#error!|#spill!|#calc!|");
    /* Nan and Nat are people. */
    const struct span exact_words = SPAN("NA|na|NaN|nan|NAN|NaT|<NA>|00000000-0000-0000-0000-000000000000|");
    return consists_of(text, "-_.?/\\()[]<>{}'\"") || is_listed(text, words) ||
           (may_be_word(text) && any_of(exact_words, span_equal, text));
}

bool is_masked(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if (strchr("*.#?\xe2", text.ptr[i]) &&
            any_of(SPAN("**|...|####|????|\u2026|\u2022\u2022|\u25cf\u25cf|"), span_starts,
                   span_skip(text, i)))
            return true;
    return is_listed(text, SPAN("redacted|filtered|hidden|masked|scrubbed|encrypted|removed|"));
}

bool is_secret_placeholder(struct span text)
{
    const struct span words = SPAN("true|false|0|no|revoked|deleted|expired|disabled|pending|todo|changeme|"
                                   "change_me|change-me|placeholder|api_key|api-key|apikey|system.byte[]|");
    return is_listed(text, words) || span_equal(text, SPAN("-1")) ||
           any_of(SPAN("${|{{|b'|[B@|your_|your-|"), span_istarts, text);
}

/* A random key has four x in a row once in a million, so those count only before a last few characters. */
static bool is_crossed_out(struct span text)
{
    enum { SHORT_RUN = 4, LONG_RUN = 7, SHOWN_MOST = 6, LONGEST_MASK = 200 };
    if (text.len > LONGEST_MASK)
        return false;
    for (size_t at = 0, run; at < text.len; at += run + 1) {
        for (run = 0; at + run < text.len && ascii_lower(text.ptr[at + run]) == 'x';)
            run++;
        const bool starts_a_part = at == 0 || text.ptr[at - 1] == '_' || text.ptr[at - 1] == '-';
        if (run >= LONG_RUN || (run >= SHORT_RUN && starts_a_part && text.len - at - run <= SHOWN_MOST))
            return true;
    }
    return false;
}

bool is_masked_secret(struct span text)
{
    const struct span hashes =
        SPAN("$2a$|$2b$|$2y$|$argon2|$pbkdf2|$scrypt|pbkdf2_|sha256:|sha256$|sha512$|");
    return is_crossed_out(text) || any_of(hashes, span_istarts, text) || contains(text, SPAN("REDACTED"));
}

bool is_zero_time(struct span text)
{
    return span_equal(text, SPAN("0")) || span_equal(text, SPAN("-1")) ||
           any_of(SPAN("0000-00-00|0001-01-01|"), span_starts, text);
}
