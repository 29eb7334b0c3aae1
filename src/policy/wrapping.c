#include "policy/wrapping.h"

#include "base/base64.h"
#include "http/message.h"

#define BLANKS " \t"
#define SEPARATORS " \t,;"

/* A password this long is the secret, whatever the user's name. Shorter text may be the same for everybody.
 */
enum { SHORTEST_KEY = 16 };

/* Blanks, quotes, commas and :;<= among others. It has no branch, so that a block is tested at once. */
static uint8_t may_wrap(uint8_t c)
{
    return (c <= ',') | ((uint8_t)(c - ':') <= '=' - ':');
}

bool wrapping_is_absent(struct span value)
{
    enum { BLOCK = 16 };
    uint8_t marks[BLOCK] = {0};
    for (size_t at = 0; value.len < BLOCK && at < value.len; at++)
        marks[at] = may_wrap((uint8_t)value.ptr[at]);
    for (size_t at = 0; value.len >= BLOCK && at < value.len; at += BLOCK) {
        const char *block = value.ptr + MIN(at, value.len - BLOCK);
        for (size_t i = 0; i < BLOCK; i++)
            marks[i] |= may_wrap((uint8_t)block[i]);
    }
    return memcmp(marks, (uint8_t[BLOCK]){0}, BLOCK) == 0;
}

static bool is_among(char c, const char *marks)
{
    return c != '\0' && strchr(marks, c);
}

static struct span unquote(struct span text)
{
    for (text = span_trim(text); text.len >= 2; text = span_trim((struct span){text.ptr + 1, text.len - 2})) {
        const char first = text.ptr[0], last = text.ptr[text.len - 1];
        if (first == '<' ? last != '>' : !is_among(first, "\"'") || last != first)
            break;
    }
    return text;
}

/* Takes the text up to one of `separators` that is not between double quotes. */
static struct span cut_word(struct span *rest, const char *separators)
{
    size_t len = 0;
    for (bool quoted = false; len < rest->len && (quoted || !is_among(rest->ptr[len], separators)); len++)
        quoted ^= rest->ptr[len] == '"';
    struct span word = span_take(*rest, len);
    while (len < rest->len && is_among(rest->ptr[len], separators))
        len++;
    *rest = span_skip(*rest, len);
    while (word.len && is_among(word.ptr[word.len - 1], ",;"))
        word.len--;
    return word;
}

/* Whether any of the comma-separated `words` is in `text`, in any letter case. */
static bool mentions(struct span text, struct span words)
{
    while (words.len)
        if (span_icontains(text, span_cut(&words, ',')))
            return true;
    return false;
}

/* Where no scheme is expected, only a word such as Bearer, Token or Api-Key is taken for one. */
static bool is_usual_scheme(struct span word)
{
    for (size_t at = 0; at < word.len; at++)
        if ((ascii_lower(word.ptr[at]) < 'a' || ascii_lower(word.ptr[at]) > 'z') &&
            !is_among(word.ptr[at], "-_:"))
            return false;
    return mentions(word, SPAN("bearer,token,key,basic,jwt,auth"));
}

/* Some clients send Basic KEY without encoding it, which decodes to noise. */
static bool is_pair(struct span bytes)
{
    bool is_text = bytes.len > 0;
    for (size_t at = 0; at < bytes.len; at++) {
        if (bytes.ptr[at] == ':')
            return true;
        is_text &= (uint8_t)bytes.ptr[at] >= ' ' && (uint8_t)bytes.ptr[at] <= '~';
    }
    return is_text;
}

struct wrapping wrapping_read(struct span value, bool is_authorization, struct buf *scratch)
{
    struct wrapping wrapping = {.whole = span_trim(value), .inner = unquote(value)};
    for (bool expected = is_authorization;; expected = false) {
        struct span rest = wrapping.inner;
        const struct span word = cut_word(&rest, BLANKS);
        const bool is_scheme = rest.len ? is_usual_scheme(word) || (expected && http_is_token(word))
                                        : expected && http_list_has(SPAN("bearer,basic,token"), word);
        if (!is_scheme)
            break;
        wrapping.scheme = word;
        wrapping.inner = unquote(rest);
    }
    if (span_iequal(wrapping.scheme, SPAN("basic")))
        wrapping.pair = base64_decode(wrapping.inner, "+/", scratch);
    return wrapping;
}

static void each_half(struct span text, char separator, secret_fn *found, void *context)
{
    if (text.len == 0 || !memchr(text.ptr, separator, text.len))
        return;
    found(context, unquote(span_cut(&text, separator)));
    found(context, unquote(text));
}

void wrapping_each_part(const struct wrapping *wrapping, secret_fn *found, void *context)
{
    found(context, wrapping->pair);
    each_half(wrapping->pair, ':', found, context);
    /* An imported key may itself hold quotes or commas. */
    struct span after_scheme = wrapping->whole;
    found(context, cut_word(&after_scheme, BLANKS));
    found(context, after_scheme);
    found(context, wrapping->inner);
    for (struct span rest = wrapping->inner; rest.len;) {
        struct span word = unquote(cut_word(&rest, SEPARATORS));
        found(context, word);
        each_half(word, ':', found, context);
        span_cut(&word, '=');
        found(context, unquote(word));
    }
}

/* APIs that take a key by Basic have the other half empty or fixed. */
static struct span credential_in_pair(struct span pair)
{
    struct span password = pair;
    const struct span user = span_trim(span_cut(&password, ':'));
    password = span_trim(password);
    if (password.len == 0 || http_list_has(SPAN("x,x-oauth-basic,api_token"), password))
        return user;
    const bool is_fixed = http_list_has(SPAN("x,api,apikey,api_key,key,token,x-access-token"), user);
    return user.len == 0 || is_fixed || password.len >= SHORTEST_KEY ? password : pair;
}

/* name=value, as opposed to base64's padding. */
static bool has_parameter(struct span text)
{
    for (size_t at = 1; at + 1 < text.len; at++)
        if (text.ptr[at] == '=' && !is_among(text.ptr[at + 1], "=" SEPARATORS))
            return true;
    return false;
}

static bool is_signature(const struct wrapping *wrapping)
{
    if (mentions(wrapping->scheme, SPAN("bearer")))
        return false;
    if (mentions(wrapping->scheme, SPAN("hmac,sig,shared,negotiate,ntlm,kerberos,nostr")))
        return true;
    if (has_parameter(wrapping->inner))
        return mentions(wrapping->inner, SPAN("sig=,signature,nonce,mac=,response="));
    /* AWS ID:SIGNATURE, but ApiKey USER:KEY */
    return wrapping->scheme.len && !is_usual_scheme(wrapping->scheme) && mentions(wrapping->inner, SPAN(":"));
}

/* As in Token token="KEY", nonce="1" and key=KEY. False if no parameter is named as the key. */
static bool each_named_credential(struct span parameters, secret_fn *found, void *context)
{
    bool any = false;
    for (struct span rest = parameters; rest.len;) {
        struct span value = cut_word(&rest, SEPARATORS);
        const bool is_alone = value.ptr == parameters.ptr && rest.len == 0;
        const bool is_parameter = has_parameter(value);
        const struct span name = span_cut(&value, '=');
        if (is_parameter &&
            (http_list_has(SPAN("token,access_token,auth_token,api_key,api-key,apikey"), name) ||
             (is_alone && http_list_has(SPAN("key,auth"), name)))) {
            found(context, unquote(value));
            any = true;
        }
    }
    return any;
}

/* Some servers ignore what follows a key after `separators`, so varying that must not buy a budget. */
static void find_leading_key(struct span text, const char *separators, secret_fn *found, void *context)
{
    const struct span head = cut_word(&text, separators);
    bool has_digit = false;
    for (size_t at = 0; at < head.len; at++)
        has_digit |= ascii_digit(head.ptr[at]);
    if (head.len >= SHORTEST_KEY && has_digit && !memchr(head.ptr, '@', head.len) && !has_parameter(head))
        found(context, unquote(head));
}

/* Servers that split at blanks take the first word or the last. False if every word is a parameter. */
static bool each_word(struct span text, secret_fn *found, void *context)
{
    bool any = false;
    while (text.len) {
        const struct span word = cut_word(&text, BLANKS);
        find_leading_key(word, SEPARATORS, found, context);
        if (!has_parameter(word)) {
            found(context, unquote(word));
            any = true;
        }
    }
    return any;
}

void wrapping_each_credential(const struct wrapping *wrapping, bool by_word, secret_fn *found, void *context)
{
    if (is_pair(wrapping->pair)) {
        if (by_word)
            find_leading_key(wrapping->pair, ":", found, context);
        found(context, credential_in_pair(wrapping->pair));
        return;
    }
    const bool named = each_named_credential(wrapping->inner, found, context);
    if (!named && is_signature(wrapping))
        return;
    if (!(by_word && each_word(wrapping->inner, found, context)) && !named)
        found(context, wrapping->inner);
}
