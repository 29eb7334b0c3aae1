#include "keys/placeholder.h"

/* Each list is a text with a bar after each entry. */
static bool any_of(struct span list, bool (*fits)(struct span text, struct span entry), struct span text)
{
    while (list.len)
        if (fits(text, span_cut(&list, '|')))
            return true;
    return false;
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

/* "not set" is also NOT_SET, not-set and NotSet. */
static bool spells(struct span text, struct span word)
{
    for (; word.len; word = span_skip(word, 1)) {
        if (!text.len)
            return false;
        if (*word.ptr == ' ')
            text = span_skip(text, strchr(" _-", *text.ptr) != NULL);
        else if (ascii_lower(*text.ptr) == *word.ptr)
            text = span_skip(text, 1);
        else
            return false;
    }
    return !text.len;
}

static bool is_listed(struct span text, struct span words)
{
    return may_be_word(text) && any_of(words, spells, unwrapped(text));
}

/* #REF!, #DIV/0! and #NAME?, in any language. */
static bool is_spreadsheet_error(struct span text)
{
    return text.len > 3 && text.len <= 12 && text.ptr[0] == '#' && strchr("!?", text.ptr[text.len - 1]) &&
           consists_of((struct span){text.ptr + 1, text.len - 2}, "ABCDEFGHIJKLMNOPQRSTUVWXYZ/0");
}

bool is_placeholder(struct span text)
{
    const struct span words =
        SPAN("null|nil|none|undefined|unknown|empty|blank|missing|unset|not set|no value|not available|false|"
             "n/a|n.a.|tbd|\\n|\\\\n|dbnull|system.dbnull|nsnull|nullptr|optional.empty|object object|"
             "\u2013|\u2014|\u2205|\u2400|#n/a|#na|#n/a n/a|#nv|-nan|");
    /* Nan and Nat are people. */
    const struct span exact_words = SPAN("NA|na|NaN|nan|NAN|NaT|<NA>|00000000-0000-0000-0000-000000000000|");
    return consists_of(text, "-_.?/\\()[]<>{}'\"") || is_listed(text, words) || is_spreadsheet_error(text) ||
           (may_be_word(text) && any_of(exact_words, span_equal, text)) ||
           (span_contains(text, "1.#") && any_of(SPAN("1.#IND|-1.#IND|1.#QNAN|-1.#QNAN|"), span_equal, text));
}

static size_t run_length(struct span text, size_t at)
{
    size_t end = at + 1;
    while (end < text.len && text.ptr[end] == text.ptr[at])
        end++;
    return end - at;
}

/* sk_live_xxxxab12. A random key has a short run of one character now and then, so that counts only between a
 * short prefix and a few last characters, or in a text too short for a random key. */
static bool is_crossed_out(struct span text)
{
    enum { SHORT_RUN = 4, LONG_RUN = 6, PREFIX_MOST = 16, SHOWN_MOST = 9, LONGEST_MASK = 200 };
    if (text.len > LONGEST_MASK)
        return false;
    for (size_t at = 0, run; at < text.len; at += run) {
        run = run_length(text, at);
        if (run < SHORT_RUN || !strchr("xX*.#?_-", text.ptr[at]))
            continue;
        if (run > LONG_RUN || (run == LONG_RUN && strchr("X*.#?", text.ptr[at])))
            return true;
        const bool follows_prefix = at == 0 || (at <= PREFIX_MOST && strchr("_-", text.ptr[at - 1]));
        if ((follows_prefix || text.len < PREFIX_MOST) && text.len - at - run <= SHOWN_MOST)
            return true;
    }
    return false;
}

/* ab**cd, sk-...ab12. */
static bool has_gap(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if (strchr("*.#?\xe2\xc2", text.ptr[i]) &&
            any_of(SPAN("**|...|###|???|\u2026|\u2022\u2022|\u25cf\u25cf|\u00b7\u00b7|"), span_starts,
                   span_skip(text, i)))
            return true;
    return false;
}

#define WORDS_FOR_MASKS "redacted|filtered|hidden|masked|scrubbed|encrypted|removed|"

bool is_masked(struct span text)
{
    return has_gap(text) || is_crossed_out(text) || is_listed(text, SPAN(WORDS_FOR_MASKS));
}

/* What follows the last underscore. */
static struct span last_part(struct span text)
{
    const char *underscore = text.len ? memrchr(text.ptr, '_', text.len) : NULL;
    return underscore ? span_skip(text, (size_t)(underscore + 1 - text.ptr)) : text;
}

/* A variable that was not filled in, or a program's way to print bytes. */
static bool is_template(struct span text)
{
    const char last = text.ptr[text.len - 1];
    return (last == '}' && any_of(SPAN("${|{{|"), span_starts, text)) ||
           (last == '\'' && any_of(SPAN("b'|X'|"), span_starts, text)) ||
           (last == ']' && any_of(SPAN("[blob|system.|"), span_istarts, text)) ||
           (span_starts(text, SPAN("[B@")) && consists_of(span_skip(text, 3), "0123456789abcdef")) ||
           (any_of(SPAN("your_|your-|$api|%api|"), span_istarts, text) &&
            any_of(SPAN("key|token|secret|"), span_icontains, text));
}

bool is_secret_placeholder(struct span text)
{
    const struct span words =
        SPAN("true|no|nat|nothing|revoked|deleted|expired|disabled|pending|todo|change me|no key|"
             "placeholder|api key|blob|binary|");
    return consists_of(text, "0xX.\\") || span_equal(text, SPAN("-1")) || is_listed(text, words) ||
           is_template(text) || (may_be_word(text) && is_listed(last_part(text), SPAN("null|undefined|")));
}

bool is_like_password(struct span text)
{
    return text.len >= 12 && span_has_any(text, "!@$%^&~;");
}

bool has_mask_symbol(struct span text)
{
    return span_has_any(text, "*.#?");
}

bool is_masked_secret(struct span text, bool symbols_expected)
{
    const struct span hashes = SPAN("$2a$0|$2a$1|$2b$0|$2b$1|$2y$0|$2y$1|$argon2|$pbkdf2|$scrypt|pbkdf2_|"
                                    "sha256:|sha256$|sha512$|");
    const struct span last = last_part(text);
    const bool lone_mark = last.len <= 6 && text.len < 16 && any_of(SPAN("*|..|"), span_starts, last);
    return is_crossed_out(text) || (!symbols_expected && (has_gap(text) || lone_mark)) ||
           any_of(hashes, span_istarts, text) || span_contains(text, "REDACTED") ||
           is_listed(last, SPAN(WORDS_FOR_MASKS));
}

bool is_zero_time(struct span text)
{
    return any_of(SPAN("0|0.0|-1|-1.0|"), span_equal, text) ||
           any_of(SPAN("0000-00-00|0001-01-01|"), span_starts, text);
}
