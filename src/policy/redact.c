#include "policy/redact.h"

#include "base/macros.h"
#include "keys/keyring.h"

enum { SHORTEST_WITHIN_WORD = 6, SHORTEST_WORD = 12, LONGEST_SEARCHED = 1024, LOOKUPS_MOST = 2048 };

static bool is_alphanumeric(char c)
{
    return ascii_digit(c) || (ascii_lower(c) >= 'a' && ascii_lower(c) <= 'z');
}

static bool is_in_name(char c)
{
    return is_alphanumeric(c) || c == '_' || c == '-';
}

static bool is_in_segment(char c)
{
    return is_in_name(c) || c == '.' || c == '+' || c == '~' || c == '%';
}

static bool is_in_phrase(char c)
{
    return c > ' ' && c != '(' && c != ')' && c != '"' && c != ',' && c != ';';
}

static bool is_in_key(char c)
{
    return c > ' ' && c <= '~';
}

/* An imported key may hold any punctuation, so there are several ideas of a word, from the widest. */
typedef bool alphabet(char c);
static alphabet *const ALPHABETS[] = {is_in_phrase, is_in_segment, is_in_name};

/* Moves `*start` to the next word from there, and returns its length, which is 0 at the end. */
static size_t next_word(struct span text, size_t *start, alphabet *has)
{
    while (*start < text.len && !has(text.ptr[*start]))
        ++*start;
    size_t end = *start;
    while (end < text.len && has(text.ptr[end]))
        end++;
    return end - *start;
}

/* Whether the `n` bytes at `at` are only part of a word. */
static bool is_within_word(struct span text, size_t at, size_t n, alphabet *has)
{
    return (at > 0 && has(text.ptr[at - 1])) || (at + n < text.len && has(text.ptr[at + n]));
}

/* A very short secret occurs in ordinary words, and hiding it there would give it away: "la****". */
static bool is_coincidence(struct span text, size_t at, size_t n)
{
    return n < SHORTEST_WITHIN_WORD && is_within_word(text, at, n, is_alphanumeric);
}

/* A search of one reading of a text: as it is written, or percent-decoded. */
struct search {
    const struct keyring *keyring;
    struct span reading;
    char *text;
    uint16_t offsets[LONGEST_SEARCHED + 1]; /* in `text`, of each byte of the reading and of its end */
    size_t lookups;
};

/* Hides the `n` bytes at `at` if they are a key, or if the search has run out of lookups. */
static void look_up(struct search *search, size_t at, size_t n)
{
    if (search->lookups++ < LOOKUPS_MOST) {
        const struct digest digest = digest_of((struct span){search->reading.ptr + at, n});
        if (!keyring_find(search->keyring, &digest, &(struct issued_key){0}))
            return;
    }
    memset(search->text + search->offsets[at], '*', (size_t)(search->offsets[at + n] - search->offsets[at]));
}

/* Only digests are kept, so every place is tried: for a key that Weir made by its prefix, and for an imported
 * one by its length. */
static void search_places(struct search *search)
{
    const struct span reading = search->reading;
    for (size_t at = 0, room; (room = next_word(reading, &at, is_in_key));) {
        for (; room > 0; at++, room--) {
            if (room >= SECRET_SIZE - 1 && span_starts(span_skip(reading, at), SPAN(SECRET_PREFIX)))
                look_up(search, at, SECRET_SIZE - 1);
            for (size_t n = 0; (n = keyring_next_length(search->keyring, n)) && n <= room;)
                if (!is_coincidence(reading, at, n))
                    look_up(search, at, n);
        }
    }
}

/* For a key that was imported before format 3, whose length is not known until it is used. */
static void search_words(struct search *search)
{
    for (size_t i = 0; i < COUNT_OF(ALPHABETS); i++) {
        for (size_t at = 0, n; (n = next_word(search->reading, &at, ALPHABETS[i])); at += n) {
            const bool looked_up = i > 0 && !is_within_word(search->reading, at, n, ALPHABETS[i - 1]);
            if (n >= SHORTEST_WORD && !looked_up)
                look_up(search, at, n);
        }
    }
}

static void search_reading(struct search *search, struct span written, bool decoded)
{
    char reading[LONGEST_SEARCHED];
    size_t len = 0;
    for (struct span rest = written; rest.len; len++) {
        search->offsets[len] = (uint16_t)(written.len - rest.len);
        struct span next = span_take(rest, decoded ? rest.len : 1);
        reading[len] = percent_next(&next);
        rest = span_skip(rest, (size_t)(next.ptr - rest.ptr));
    }
    search->offsets[len] = (uint16_t)written.len;
    search->reading = (struct span){reading, len};
    search_places(search);
    search_words(search);
    search->reading = (struct span){0};
}

/* A JWT's header and payload each start with {" and a letter, in base 64. */
static void redact_jwts(char *text, size_t len)
{
    const char *end = text + len;
    for (char *start = text; (start = memmem(start, (size_t)(end - start), "eyJ", 3));) {
        const size_t n = next_word((struct span){start, (size_t)(end - start)}, &(size_t){0}, is_in_segment);
        if (n >= REDACT_SHORTEST_TOKEN)
            memset(start, '*', n);
        start += n;
    }
}

void redact_keys(const struct keyring *keyring, char *text, size_t len)
{
    if (len >= REDACT_SHORTEST_TOKEN)
        redact_jwts(text, len);
    if (len == 0 || !keyring || !keyring_count(keyring))
        return;
    const struct span written = span_take((struct span){text, len}, LONGEST_SEARCHED);
    memset(text + written.len, '*', len - written.len);
    struct search search;
    search.keyring = keyring;
    search.text = text;
    search.lookups = 0;
    search_reading(&search, written, false);
    if (memchr(text, '%', written.len))
        search_reading(&search, written, true);
}

static bool is_small(char c)
{
    return c >= 'a' && c <= 'z';
}

static bool is_vowel(char c)
{
    return strchr("aeiouy", ascii_lower(c)) != NULL;
}

/* It has a vowel and no heap of consonants, and starts as Job, Proxy and Stream do. */
static bool can_be_spoken(struct span letters)
{
    size_t consonants = 0;
    for (size_t i = 0; i < letters.len; i++) {
        consonants = is_vowel(letters.ptr[i]) ? 0 : consonants + 1;
        const bool blends = ascii_lower(letters.ptr[0]) == 's' || strchr("hlrw", letters.ptr[i]);
        if (consonants > 4 || (i > 0 && consonants == i + 1 && !blends))
            return false;
    }
    return consonants < letters.len;
}

/* How many letters are in words such as Export, and how many small ones stray outside them. Random text has
 * many of those, after its digits and among its consonants. */
struct wording {
    size_t in_words, stray;
};

static struct wording wording_of(struct span name)
{
    size_t in_words = 0, stray = 0;
    for (size_t at = 0, n; (n = next_word(name, &at, is_small)); at += n) {
        const size_t capitals = at > 0 && !ascii_digit(name.ptr[at - 1]);
        const struct span letters = {name.ptr + at - capitals, n + capitals};
        if ((capitals || at == 0) && can_be_spoken(letters))
            in_words += letters.len > 2 ? letters.len : 0;
        else
            stray += letters.len;
    }
    return (struct wording){in_words, stray};
}

/* Yes for hexadecimal and base 64. No for AbstractSingletonProxyFactoryBean and S3ToBigQueryExportJobV2. */
static bool is_token(struct span word)
{
    size_t digits = 0, capitals = 0, hex = 0;
    for (size_t i = 0; i < word.len; i++) {
        digits += ascii_digit(word.ptr[i]);
        capitals += word.ptr[i] != ascii_lower(word.ptr[i]);
        hex += ascii_hex(word.ptr[i]) >= 0;
    }
    const struct wording wording = wording_of(word);
    if (hex < word.len && wording.stray <= 3 && wording.in_words > 2 * wording.stray + word.len / 3)
        return false;
    return digits >= 4 || digits + capitals > word.len / 3 || (capitals >= 5 && wording.stray > word.len / 3);
}

static void redact_tokens(char *text, size_t len)
{
    for (size_t at = 0, n; (n = next_word((struct span){text, len}, &at, is_alphanumeric)); at += n)
        if (n >= REDACT_SHORTEST_TOKEN && is_token((struct span){text + at, n}))
            memset(text + at, '*', n);
}

uint64_t redact_text(struct redactor *redactor, char *text, size_t len)
{
    const uint64_t hash = hash_span((struct span){text, len}, redactor->seed);
    /* Text that was clean may hold a key that has been imported since. */
    const uint64_t mark = hash + (redactor->keyring ? keyring_count(redactor->keyring) : 0);
    uint64_t *clean = &redactor->clean[hash % COUNT_OF(redactor->clean)];
    if (*clean == mark)
        return hash;
    redact_keys(redactor->keyring, text, len);
    redact_tokens(text, len);
    const uint64_t result = hash_span((struct span){text, len}, redactor->seed);
    if (result == hash)
        *clean = mark;
    return result;
}

void redact_presented(struct needle credential, char *text, size_t len)
{
    const size_t n = credential.len;
    for (size_t at = 0; at + n <= len; at++) {
        char *start = memchr(text + at, credential.first, len - n - at + 1);
        if (!start)
            return;
        at = (size_t)(start - text);
        if (start[n - 1] != credential.last)
            continue;
        if (!is_coincidence((struct span){text, len}, at, n) &&
            needle_of((struct span){start, n}).hash == credential.hash)
            memset(start, '*', n);
    }
}

void redact_cut_word(char *text, size_t len)
{
    while (len && is_in_segment(text[len - 1]))
        text[--len] = '*';
}

bool redact_would_hide(const struct keyring *keyring, const struct needle *presented, size_t count,
                       struct span text)
{
    char copy[LONGEST_SEARCHED];
    if (text.len > sizeof copy)
        return true;
    put_span(copy, text);
    for (size_t i = 0; i < count; i++)
        redact_presented(presented[i], copy, text.len);
    redact_keys(keyring, copy, text.len);
    return !span_equal(text, (struct span){copy, text.len});
}
