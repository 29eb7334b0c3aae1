#include "cli/fetch/verbose.h"

#include "base/printable.h"
#include "cli/fetch/progress.h"
#include "http/message.h"

#define HIDDEN "[hidden]"
#define SECRET_WORDS "auth,authori,key,token,secret,cookie,session,pass,pwd,sig,credential,jwt,appid,hmac"
#define HARMLESS_WORDS                                                                                       \
    "author,-authenticate,assign,design,keyword,idempotency-key,idempotency_key,partition-key,partitionkey," \
    "page-token,page_token,pagetoken,limit-tokens,remaining-tokens,reset-tokens,put-tokens,max_tokens"

static bool mentions_any(struct span name, struct span words)
{
    while (words.len)
        if (span_icontains(name, span_cut(&words, ',')))
            return true;
    return false;
}

/* The length of the longest of `words` that `text` begins with; or 0. */
static size_t leading_word(struct span text, struct span words)
{
    size_t longest = 0;
    while (words.len) {
        const struct span word = span_cut(&words, ',');
        if (span_istarts(text, word))
            longest = MAX(longest, word.len);
    }
    return longest;
}

/* A harmless word excuses only itself, and not the rest of the name. */
bool verbose_is_secret(struct span name)
{
    while (name.len) {
        const size_t harmless = leading_word(name, SPAN(HARMLESS_WORDS));
        if (leading_word(name, SPAN(SECRET_WORDS)) > harmless)
            return true;
        name = span_skip(name, MAX(harmless, 1));
    }
    return false;
}

static size_t length_before(struct span text, const char *stops)
{
    size_t len = 0;
    while (len < text.len && !strchr(stops, text.ptr[len]))
        len++;
    return len;
}

void verbose_put_hiding(struct buf *out, struct span text)
{
    while (text.len) {
        const struct span piece = span_take(text, length_before(text, "/?&#") + 1);
        const char mark = piece.ptr[piece.len - 1];
        buf_add(out, piece);
        text = span_skip(text, piece.len);
        struct span next = span_take(text, length_before(text, mark == '/' ? "/?# >" : "&# >"));
        const char *at = piece.len == 1 && mark == '/' && next.len ? memrchr(next.ptr, '@', next.len) : NULL;
        const size_t len = next.len;
        const struct span name = span_cut(&next, '=');
        if (at) {
            text = span_skip(text, (size_t)(at + 1 - text.ptr));
        } else if (mark != '/' && next.len && verbose_is_secret(name)) {
            buf_printf(out, "%.*s=" HIDDEN, SPAN_ARG(name));
            text = span_skip(text, len);
        }
    }
}

static void put_line(struct buf *out, curl_infotype type, struct span line)
{
    struct span value = line;
    const struct span name = span_cut(&value, ':');
    if (type != CURLINFO_TEXT && value.len && http_is_token(name) && verbose_is_secret(name))
        buf_printf(out, "%.*s: " HIDDEN, SPAN_ARG(name));
    else
        verbose_put_hiding(out, line);
}

/* libcurl repeats the fields of an HTTP/2 request, a user's name and the proxy variables among its remarks.
 */
static bool quotes_secrets(struct span remark)
{
    return mentions_any(remark, SPAN("h2h3 [,h2 [,h3 [,] [,with user ',env variable"));
}

int verbose_print(CURL *easy, curl_infotype type, char *text, size_t len, void *progress)
{
    (void)easy;
    struct span rest = {text, len};
    if (type > CURLINFO_HEADER_OUT || (type == CURLINFO_TEXT && quotes_secrets(rest)))
        return 0;
    struct buf hidden = {0}, shown = {0};
    while (rest.len) {
        struct span line = span_cut(&rest, '\n');
        buf_clear(&hidden);
        put_line(&hidden, type, span_cut(&line, '\r'));
        buf_printf(&shown, "%c ", "*<>"[type]);
        text_add_printable(&shown, buf_span(&hidden));
        buf_add_char(&shown, '\n');
    }
    progress_print(progress, buf_span(&shown));
    buf_fini(&hidden);
    buf_fini(&shown);
    return 0;
}
