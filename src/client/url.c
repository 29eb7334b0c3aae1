#include "client/url.h"

#include <stdlib.h>

static void add_part(struct buf *out, CURLU *handle, struct span before, CURLUPart part, unsigned flags)
{
    char *text = NULL;
    if (libcurl.url_get(handle, part, &text, flags) == CURLUE_OK) {
        buf_add(out, before);
        buf_add(out, span_of(text));
    }
    libcurl.free(text);
}

static void spell_out(struct url *url)
{
    add_part(&url->text, url->handle, SPAN(""), CURLUPART_SCHEME, 0);
    add_part(&url->text, url->handle, SPAN("://"), CURLUPART_HOST, 0);
    add_part(&url->text, url->handle, SPAN(":"), CURLUPART_PORT, CURLU_DEFAULT_PORT);
    url->origin_len = url->text.len;
    for (size_t i = 0; i < url->origin_len; i++)
        url->text.ptr[i] = ascii_lower(url->text.ptr[i]);
    add_part(&url->text, url->handle, SPAN(""), CURLUPART_PATH, 0);
    add_part(&url->text, url->handle, SPAN("?"), CURLUPART_QUERY, 0);
    add_part(&url->login, url->handle, SPAN(""), CURLUPART_USER, CURLU_URLDECODE);
    add_part(&url->login, url->handle, SPAN(":"), CURLUPART_PASSWORD, CURLU_URLDECODE);
    libcurl.url_set(url->handle, CURLUPART_USER, NULL, 0);
    libcurl.url_set(url->handle, CURLUPART_PASSWORD, NULL, 0);
    libcurl.url_set(url->handle, CURLUPART_FRAGMENT, NULL, 0);
}

CURLcode url_init(struct url *url, const struct url *base, struct span text, struct error *error)
{
    *url = (struct url){0};
    if (!libcurl_load(error))
        return CURLE_FAILED_INIT;
    url->handle = base ? libcurl.url_dup(base->handle) : libcurl.url();
    char *copy = span_dup(text);
    CURLUcode fault = copy && url->handle ? CURLUE_OK : CURLUE_OUT_OF_MEMORY;
    if (!fault && strlen(copy) != text.len)
        fault = CURLUE_MALFORMED_INPUT;
    if (!fault)
        fault = libcurl.url_set(url->handle, CURLUPART_URL, copy,
                                CURLU_NON_SUPPORT_SCHEME |
                                    (base ? CURLU_ALLOW_SPACE | CURLU_URLENCODE : CURLU_GUESS_SCHEME));
    free(copy);
    if (fault) {
        error_format(error,
                     "not a URL (%s); write one like https://api.example.com/v1/items, with %%20 for a space",
                     libcurl.url_strerror(fault));
        return CURLE_URL_MALFORMAT;
    }
    spell_out(url);
    if (url->text.failed || url->login.failed) {
        error_format(error, "out of memory");
        return CURLE_OUT_OF_MEMORY;
    }
    if (span_starts(url_origin(url), SPAN("http://")) || span_starts(url_origin(url), SPAN("https://")))
        return CURLE_OK;
    error_format(error, "only http and https URLs are supported");
    return CURLE_UNSUPPORTED_PROTOCOL;
}

void url_fini(struct url *url)
{
    if (url->handle && (!url->holders || --*url->holders == 0)) {
        libcurl.url_cleanup(url->handle);
        free(url->holders);
    }
    buf_fini(&url->text);
    buf_fini(&url->login);
    *url = (struct url){0};
}

/* Nothing changes a handle after url_init, so copies share it. */
static bool copy_url(struct url *to, struct url *from)
{
    if (!from->holders) {
        if (!(from->holders = malloc(sizeof *from->holders)))
            return false;
        *from->holders = 1;
    }
    ++*from->holders;
    *to = (struct url){from->handle, from->holders, .origin_len = from->origin_len};
    buf_add(&to->text, buf_span(&from->text));
    buf_add(&to->login, buf_span(&from->login));
    if (!to->text.failed && !to->login.failed)
        return true;
    url_fini(to);
    return false;
}

/* A URL is kept only once it has come twice in a row, so that a list of different ones pays for no copies. */
CURLcode url_init_from_memo(struct url *url, struct url_memo *memo, struct span text, struct error *error)
{
    const bool repeated = span_equal(text, buf_span(&memo->written));
    if (repeated && memo->url.handle && copy_url(url, &memo->url))
        return CURLE_OK;
    url_fini(&memo->url);
    buf_clear(&memo->written);
    buf_add(&memo->written, text);
    const CURLcode code = url_init(url, NULL, text, error);
    if (!code && repeated)
        copy_url(&memo->url, url);
    return code;
}

void url_memo_fini(struct url_memo *memo)
{
    buf_fini(&memo->written);
    url_fini(&memo->url);
}

void url_describe(const struct url *url, struct buf *out)
{
    for (size_t i = 0; i < url->text.len && url->text.ptr[i] != '?'; i++) {
        const unsigned char c = url->text.ptr[i];
        buf_printf(out, c > ' ' && c <= '~' ? "%c" : "%%%02X", c);
    }
}
