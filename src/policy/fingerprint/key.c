#include "policy/fingerprint/key.h"

/* The field is bare, or a quoted string (RFC 9651 3.3.3). Returns its length, or 0 if it is unfit. */
static size_t unquote(struct span value, char key[IDEMPOTENCY_KEY_MOST])
{
    const bool quoted = span_starts(value, SPAN("\""));
    size_t len = 0;
    for (size_t i = quoted; i < value.len; i++) {
        if (quoted && value.ptr[i] == '"')
            return i + 1 == value.len ? len : 0;
        i += quoted && value.ptr[i] == '\\';
        if (i == value.len || len == IDEMPOTENCY_KEY_MOST)
            return 0;
        key[len++] = value.ptr[i];
    }
    return quoted ? 0 : len;
}

struct span idempotency_key_read(const struct http_head *request, char text[IDEMPOTENCY_KEY_MOST])
{
    const enum http_field_id id =
        http_has(request, FIELD_IDEMPOTENCY_KEY) ? FIELD_IDEMPOTENCY_KEY : FIELD_IDEMPOTENCY_KEY_RESPELLED;
    const struct span first = http_value(request, id);
    HTTP_EACH_FIELD (field, request)
        if (field->id == id && !span_equal(field->value, first))
            return (struct span){0};
    return (struct span){text, unquote(first, text)};
}

enum kind { KIND_OTHER, KIND_DIGIT, KIND_LOWER, KIND_UPPER };

static enum kind kind_at(struct span text, size_t at)
{
    if (at >= text.len)
        return KIND_OTHER;
    const char c = text.ptr[at];
    if (ascii_digit(c))
        return KIND_DIGIT;
    if (c >= 'a' && c <= 'z')
        return KIND_LOWER;
    return c >= 'A' && c <= 'Z' ? KIND_UPPER : KIND_OTHER;
}

static bool starts_capitalized_word(struct span text, size_t at)
{
    return kind_at(text, at) == KIND_UPPER && kind_at(text, at + 1) == KIND_LOWER &&
           kind_at(text, at + 2) == KIND_LOWER;
}

struct texture {
    size_t distinct, letters, vowels;
    size_t switches; /* between digits, small letters and capitals, other than at the start of a Word */
};

static struct texture texture_of(struct span text)
{
    struct texture texture = {0};
    for (size_t at = 0; at < text.len; at++) {
        const enum kind kind = kind_at(text, at), next = kind_at(text, at + 1);
        if (kind == KIND_OTHER)
            continue;
        texture.distinct += !memchr(text.ptr, text.ptr[at], at);
        texture.letters += kind != KIND_DIGIT;
        texture.vowels += strchr("aeiou", ascii_lower(text.ptr[at])) != NULL;
        texture.switches += next != KIND_OTHER && next != kind && !starts_capitalized_word(text, at) &&
                            !starts_capitalized_word(text, at + 1);
    }
    return texture;
}

static bool is_hex_or_dash(char c)
{
    return c == '-' || ascii_hex(c) >= 0;
}

static bool is_letter_or_digit(char c)
{
    return kind_at((struct span){&c, 1}, 0) != KIND_OTHER;
}

static struct span longest_run(struct span text, bool (*belongs)(char))
{
    struct span longest = {text.ptr, 0};
    for (size_t at = 0, len = 0; at < text.len; at++) {
        len = belongs(text.ptr[at]) ? len + 1 : 0;
        if (len > longest.len)
            longest = (struct span){text.ptr + at + 1 - len, len};
    }
    return longest;
}

/* People build keys from words, counters and dates. Those seldom mix letters with digits, and words are rich
 * in vowels. */
bool idempotency_key_is_random(struct span key)
{
    const struct span hex = longest_run(key, is_hex_or_dash), solid = longest_run(key, is_letter_or_digit);
    const struct texture all = texture_of(key), of_hex = texture_of(hex), of_solid = texture_of(solid);
    if (hex.len >= 16 && of_hex.distinct >= 6 && of_hex.switches >= 2)
        return true;
    if (solid.len >= 20 && of_solid.distinct >= 11 && of_solid.vowels * 10 < of_solid.letters * 3)
        return true;
    return key.len >= 16 && all.distinct >= 10 && all.switches >= 5;
}
