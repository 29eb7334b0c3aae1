#include "pace/front.h"

#include <assert.h>

#include "base/base64.h"
#include "pace/guard.h"

static bool is_token(const struct front *front, struct span text)
{
    const struct digest given = digest_of(text), wanted = digest_of(front->token);
    return digest_equal(&given, &wanted);
}

/* The first `len` bytes after the slash, if a segment ends there. */
static struct span leading_segment(struct span target, size_t len)
{
    if (target.len <= len || target.ptr[0] != '/')
        return (struct span){0};
    const struct span after = span_skip(target, len + 1);
    return !after.len || after.ptr[0] == '/' || after.ptr[0] == '?' ? span_take(span_skip(target, 1), len)
                                                                    : (struct span){0};
}

/* A bearer token, or the password of Basic. */
static struct span proxy_credential(struct span value, struct buf *scratch)
{
    const bool basic = span_iequal(span_cut(&value, ' '), SPAN("basic"));
    if (!basic)
        return span_trim(value);
    struct span login = base64_decode(value, "+/", scratch);
    span_cut(&login, ':');
    return login;
}

/* A client that follows a redirect may name the URL that it came from. */
static bool is_referer_with_token(const struct front *front, const struct http_field *field)
{
    return span_iequal(field->name, SPAN("referer")) && span_icontains(field->value, front->token);
}

/* Authorization is the API's, so the token comes in a field of its own or at the start of the path. */
static bool take_token(const struct front *front, struct exchange *exchange, struct span *target)
{
    struct http_head *request = &exchange->request;
    bool found = is_token(front, leading_segment(*target, front->token.len));
    if (found)
        *target = span_skip(*target, front->token.len + 1);
    for (struct http_field *field = request->fields; field < request->fields + request->field_count;
         field++) {
        if (field->id == FIELD_PROXY_AUTHORIZATION)
            found |= is_token(front, proxy_credential(field->value, exchange_scratch(exchange)));
        else if (span_iequal(field->name, SPAN("weir-token")))
            found |= is_token(front, field->value);
        else if (!is_referer_with_token(front, field))
            continue;
        field->hop = true;
    }
    return found;
}

static struct relay *take_name(const struct front *front, struct span *target)
{
    assert(front->relays);
    for (struct relay *relay = front->relays; relay < front->relays + front->relay_count; relay++) {
        if (!relay->name.len)
            return relay;
        if (span_equal(leading_segment(*target, relay->name.len), relay->name)) {
            *target = span_skip(*target, relay->name.len + 1);
            return relay;
        }
    }
    return NULL;
}

static bool refuse(struct exchange *exchange, unsigned status, const char *detail)
{
    exchange_reply_problem(exchange, status,
                           status == 401 ? SPAN("WWW-Authenticate: Weir-Token\r\n") : SPAN(""), detail);
    return false;
}

static bool refuse_name(const struct front *front, struct exchange *exchange)
{
    struct buf detail = {0};
    buf_add(&detail, SPAN("weir pace has no API at this path. End the base URL with one of:"));
    for (size_t i = 0; i < front->relay_count; i++)
        buf_printf(&detail, " /%.*s/", SPAN_ARG(front->relays[i].name));
    refuse(exchange, 404, buf_text(&detail));
    buf_fini(&detail);
    return false;
}

/* Sets `relay` if the request names its API as the host. */
static enum addressee find_addressee(const struct front *front, const struct http_head *request,
                                     struct relay **relay)
{
    enum addressee addressee = ADDRESSEE_OTHER;
    for (size_t i = 0; i < front->relay_count && addressee != ADDRESSEE_API; i++) {
        addressee = guard_addressee(request, &front->listen, &front->relays[i].origin);
        *relay = addressee == ADDRESSEE_API ? &front->relays[i] : NULL;
    }
    /* Whoever has the token meant to come here, by whatever name. */
    if (addressee == ADDRESSEE_OTHER && front->token.len && !guard_has_absolute_target(request))
        return ADDRESSEE_PROXY;
    return addressee;
}

bool front_admit(const struct front *front, struct exchange *exchange, struct entrance *entrance)
{
    struct http_head *request = &exchange->request;
    struct span target = request->target;
    if (front->token.len && !take_token(front, exchange, &target))
        return refuse(exchange, 401,
                      "This weir pace needs its token: send the header Weir-Token, or put /TOKEN "
                      "at the start of the base URL's path.");
    const enum addressee addressee = find_addressee(front, request, &entrance->relay);
    if (addressee == ADDRESSEE_OTHER)
        return refuse(
            exchange, 421,
            "This request is for another host. weir pace leads only to its own APIs: use its address as "
            "the base URL, not as a proxy. To call it by a name, give --listen that name.");
    if (!entrance->relay && !(entrance->relay = take_name(front, &target)))
        return refuse_name(front, exchange);
    if (guard_is_cross_site(request, &entrance->relay->origin))
        return refuse(exchange, 403, "weir pace does not answer the pages of web sites.");
    const bool names_us = addressee == ADDRESSEE_PROXY && request->authority.len;
    entrance->authority = names_us ? request->authority : span_of(front->address);
    entrance->mount = span_take(request->target, request->target.len - target.len);
    entrance->names_api = addressee == ADDRESSEE_API;
    http_set_target(request, target.len ? target : SPAN("/"));
    return true;
}
