#include "client/request.h"

#include <openssl/evp.h>
#include <stdio.h>

#include "base/digest.h"
#include "http/idempotence.h"

void request_put_login(struct buf *lines, struct span login)
{
    struct buf plain = {0};
    buf_add(&plain, login);
    if (!memchr(login.ptr, ':', login.len))
        buf_add_char(&plain, ':');
    buf_add(lines, SPAN("Authorization: Basic "));
    unsigned char *out = (unsigned char *)buf_reserve(lines, plain.len * 2 + 4);
    if (out)
        lines->len += EVP_EncodeBlock(out, (const unsigned char *)plain.ptr, (int)plain.len);
    buf_add(lines, SPAN("\r\n"));
    lines->failed |= plain.failed;
    buf_fini(&plain);
}

/* A version 4 UUID, which some APIs insist on. */
void request_format_key(char key[UUID_SIZE], const uint8_t bytes[UUID_BYTES])
{
    static const uint8_t groups[] = {4, 2, 2, 2, 6};
    uint8_t uuid[UUID_BYTES], *next = uuid;
    memcpy(uuid, bytes, sizeof uuid);
    uuid[6] = (uuid[6] & 0x0f) | 0x40;
    uuid[8] = (uuid[8] & 0x3f) | 0x80;
    for (size_t i = 0; i < COUNT_OF(groups); next += groups[i++]) {
        if (i)
            *key++ = '-';
        hex_format(key, next, groups[i]);
        key += 2 * (size_t)groups[i];
    }
}

static void put_key(struct buf *lines, const uint8_t bytes[UUID_BYTES])
{
    char key[UUID_SIZE];
    request_format_key(key, bytes);
    http_put_field(lines, SPAN("Idempotency-Key"), span_of(key));
}

static const char *method_of(const struct weir_request *given)
{
    if (given->method)
        return given->method;
    return given->body ? "POST" : "GET";
}

bool request_is_repeatable(const struct weir_request *given)
{
    struct http_field field;
    struct http_head head = {.fields = &field, .method_text = span_of(method_of(given))};
    head.method = http_method_of(head.method_text);
    struct span url = span_of(given->url);
    http_set_target(&head, span_cut(&url, '#'));
    bool idempotent = http_request_idempotent(&head);
    for (size_t i = 0; i < given->header_count; i++) {
        head.field_count = 0;
        head.present = 0;
        http_add_field(&head, span_of(given->headers[i].name), span_of(given->headers[i].value));
        if (field.id == FIELD_IDEMPOTENCY_KEY && field.value.len)
            return true;
        idempotent = idempotent && http_request_idempotent(&head);
    }
    return idempotent;
}

void request_put_idempotency_key(struct buf *lines, const struct http_head *request)
{
    if (http_request_idempotent(request) || http_has(request, FIELD_IDEMPOTENCY_KEY))
        return;
    uint8_t bytes[UUID_BYTES] = {0};
    lines->failed |= !random_fill(bytes, sizeof bytes);
    put_key(lines, bytes);
}

static CURLcode index_request(struct request *request, struct error *error)
{
    if (!header_block_index(&request->headers) || request->removed.failed) {
        error_format(error, "out of memory");
        return CURLE_OUT_OF_MEMORY;
    }
    struct http_head *head = &request->headers.head;
    head->method_text = span_of(request->method);
    head->method = http_method_of(head->method_text);
    http_set_target(head, url_target(&request->url));
    return CURLE_OK;
}

static bool copy_given(struct request *request, const struct weir_request *given, struct error *error)
{
    const char *method = method_of(given);
    if (!http_is_token(span_of(method)) || strlen(method) >= sizeof request->method)
        return error_set(error, "the method must be one short word, such as GET");
    snprintf(request->method, sizeof request->method, "%s", method);
    for (size_t i = 0; i < given->header_count; i++) {
        const struct span name = span_of(given->headers[i].name), value = span_of(given->headers[i].value);
        if (!http_is_token(name) || !http_is_value(value))
            return error_set(
                error, "header %zu must be a name and a value, with no line break or other control character",
                i + 1);
        if (value.ptr)
            http_put_field(&request->headers.text, name, value);
        else
            buf_printf(&request->removed, "%.*s:\r\n", SPAN_ARG(name));
    }
    return true;
}

CURLcode request_init(struct request *request, const struct weir_request *given,
                      const struct weir_client_options *options, struct url_memo *memo, struct error *error)
{
    *request = (struct request){.body = {given->body, given->body ? given->body_len : 0}};
    CURLcode code = url_init_from_memo(&request->url, memo, span_of(given->url), error);
    if (code)
        return code;
    if (!copy_given(request, given, error))
        return CURLE_BAD_FUNCTION_ARGUMENT;
    if ((code = index_request(request, error)))
        return code;

    const struct http_head *head = &request->headers.head;
    struct buf added = {0};
    if (options->idempotent)
        request_put_idempotency_key(&added, head);
    if (request->url.login.len && !http_has(head, FIELD_AUTHORIZATION))
        request_put_login(&added, buf_span(&request->url.login));
    if (options->call_site && !http_has(head, FIELD_X_CALL_SITE))
        http_put_field(&added, SPAN("X-Call-Site"), span_of(options->call_site));
    if (added.len || added.failed) {
        buf_add(&request->headers.text, buf_span(&added));
        request->headers.text.failed |= added.failed;
        code = index_request(request, error);
    }
    buf_fini(&added);
    return code;
}

void request_fini(struct request *request)
{
    url_fini(&request->url);
    header_block_fini(&request->headers);
    buf_fini(&request->removed);
}

static bool is_about_body(const struct http_field *field)
{
    return span_istarts(field->name, SPAN("content-")) || field->id == FIELD_IDEMPOTENCY_KEY;
}

static bool may_go_anywhere(const struct http_field *field)
{
    return is_about_body(field) ||
           http_list_has(SPAN("accept,accept-encoding,accept-language,cache-control,range,user-agent"),
                         field->name);
}

/* Takes over `url`. `as_get` drops the body. */
static CURLcode move(struct request *request, struct url *url, bool as_get, struct error *error)
{
    const bool cross_origin = !url_same_origin(url, &request->url);
    struct buf kept = {0};
    HTTP_EACH_FIELD (field, &request->headers.head)
        if (!(as_get && is_about_body(field)) && (!cross_origin || may_go_anywhere(field)))
            http_put_field(&kept, field->name, field->value);
    buf_fini(&request->headers.text);
    request->headers.text = kept;
    if (as_get && request->headers.head.method != METHOD_HEAD) {
        snprintf(request->method, sizeof request->method, "GET");
        request->body = (struct span){0};
    }
    url_fini(&request->url);
    request->url = *url;
    *url = (struct url){0};
    return index_request(request, error);
}

/* Frameworks answer a write that has run with 302, so one that must not run twice is not sent there. */
static bool redirects_as_get(const struct http_head *request, unsigned status)
{
    return status == 303 || (status == 302 && !http_request_idempotent(request)) ||
           (status == 301 && request->method == METHOD_POST);
}

CURLcode request_redirect(struct request *request, struct span target, unsigned status, struct error *error)
{
    struct url url;
    CURLcode code = url_init(&url, &request->url, target, error);
    if (!code)
        code = move(request, &url, redirects_as_get(&request->headers.head, status), error);
    url_fini(&url);
    return code;
}

/* Each page is a request of its own, so its Idempotency-Key is derived from the last one and the URL. */
static CURLcode derive_key(struct request *request, struct error *error)
{
    const struct span key = http_value(&request->headers.head, FIELD_IDEMPOTENCY_KEY);
    if (!key.len)
        return CURLE_OK;
    struct digester digester;
    digester_init(&digester);
    digester_add(&digester, key);
    digester_add(&digester, buf_span(&request->url.text));
    struct digest derived = digester_end(&digester);
    struct buf lines = {0};
    HTTP_EACH_FIELD (field, &request->headers.head)
        if (field->id != FIELD_IDEMPOTENCY_KEY)
            http_put_field(&lines, field->name, field->value);
    put_key(&lines, derived.bytes);
    buf_fini(&request->headers.text);
    request->headers.text = lines;
    return index_request(request, error);
}

CURLcode request_next_page(struct request *request, struct span target, unsigned status, struct error *error)
{
    /* A search is repeated for each page, with its method and body. A request that changed something is not.
     */
    const enum http_method method = request->headers.head.method;
    const bool repeats = method != METHOD_PUT && method != METHOD_PATCH && method != METHOD_DELETE &&
                         status != 201 && status != 202;
    struct url url;
    CURLcode code = url_init(&url, &request->url, target, error);
    const bool cross_origin = !code && !url_same_origin(&url, &request->url);
    if (cross_origin && repeats && request->body.len) {
        error_format(error, "the next page is on another origin, to which the body is not sent");
        code = CURLE_TOO_MANY_REDIRECTS;
    }
    if (!code)
        code = move(request, &url, cross_origin || !repeats, error);
    url_fini(&url);
    return code ? code : derive_key(request, error);
}
