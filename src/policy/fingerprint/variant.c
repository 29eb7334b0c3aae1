/* What else a reply may depend on: the headers that its Vary names (RFC 9110 12.5.5), and any of unknown
 * purpose. Also whether a client can read it. */
#include "http/parameter.h"
#include "policy/fingerprint/fingerprint.h"
#include "policy/fingerprint/parts.h"

/* CGI and its heirs read X_User as X-User. */
static bool names_match(struct span a, struct span b)
{
    for (size_t at = 0; at < MIN(a.len, b.len); at++)
        if (name_fold(a.ptr[at]) != name_fold(b.ptr[at]))
            return false;
    return a.len == b.len;
}

static bool varies_by(struct span reply_fields, struct span header)
{
    for (struct span name, list; http_next_line(&reply_fields, &name, &list);)
        while (list.len && span_iequal(name, SPAN("vary")))
            if (names_match(span_trim(span_cut(&list, ',')), header))
                return true;
    return false;
}

/* Credentials are in the fingerprint's head, which knows of rotation and of `cookies`. */
static bool is_compared_elsewhere(const struct attempt *attempt, const struct http_field *field)
{
    return field->hop || field->id == FIELD_AUTHORIZATION || field->id == FIELD_COOKIE ||
           field->id == FIELD_IDEMPOTENCY_KEY || span_iequal(field->name, SPAN("accept-encoding")) ||
           attempt_reads_key_from(attempt, KEY_IN_HEADER, field->name);
}

struct digest fingerprint_variant(const struct attempt *attempt, struct span reply_fields, bool decodable)
{
    const bool varies_by_all = varies_by(reply_fields, SPAN("*"));
    struct value_set set = {0};
    if (decodable)
        value_set_add(&set, "decodable", SPAN(""), SPAN(""));
    HTTP_EACH_FIELD (field, attempt->request) {
        struct span value = field->value;
        if (field->id == FIELD_CONTENT_TYPE && span_istarts(value, SPAN("multipart/")))
            value = span_cut(&value, ';');
        if (is_compared_elsewhere(attempt, field))
            continue;
        const enum role role = role_of_name(field->name);
        if (role == ROLE_UNKNOWN || (varies_by_all && role == ROLE_ORDINARY) ||
            varies_by(reply_fields, field->name))
            value_set_add(&set, "header", field->name, value);
    }
    return set.sum;
}

static bool has_weight(struct span parameters)
{
    const struct span weight = http_parameter(parameters, SPAN("q"));
    for (size_t at = 0; at < weight.len; at++)
        if (weight.ptr[at] != '0' && weight.ptr[at] != '.')
            return true;
    return !weight.len;
}

/* RFC 9110 12.5.3 lets a client that names no coding be sent any, but such clients decode none. */
static bool accepts(const struct http_head *request, struct span coding)
{
    bool accepts_others = false;
    HTTP_EACH_FIELD (field, request) {
        for (struct span list = field->value;
             list.len && span_iequal(field->name, SPAN("accept-encoding"));) {
            struct span parameters = span_cut(&list, ',');
            const struct span name = span_trim(span_cut(&parameters, ';'));
            if (span_iequal(name, coding))
                return has_weight(parameters);
            accepts_others |= span_equal(name, SPAN("*")) && has_weight(parameters);
        }
    }
    return accepts_others;
}

bool fingerprint_can_decode(const struct http_head *request, struct span reply_fields)
{
    for (struct span name, codings; http_next_line(&reply_fields, &name, &codings);) {
        while (codings.len && span_iequal(name, SPAN("content-encoding"))) {
            const struct span coding = span_trim(span_cut(&codings, ','));
            if (coding.len && !span_iequal(coding, SPAN("identity")) && !accepts(request, coding))
                return false;
        }
    }
    return true;
}
