#include "policy/subject.h"

#include <endian.h>

#include "base/printable.h"
#include "base/unicode.h"
#include "policy/account.h"
#include "policy/redact.h"
#include "routes/field.h"

enum { LONGEST_SHOWN = 128 }; /* bytes of a value */

void account_subject(struct buf *text, struct span account)
{
    buf_add(text, SPAN("account:"));
    text_add_escaped(text, account);
}

bool name_may_be_secret(struct span name)
{
    static const struct span parts[] = {SPAN_INIT("auth"),   SPAN_INIT("key"),  SPAN_INIT("token"),
                                        SPAN_INIT("secret"), SPAN_INIT("pass"), SPAN_INIT("cookie"),
                                        SPAN_INIT("sess"),   SPAN_INIT("cred")};
    for (; name.len; name = span_skip(name, 1))
        for (size_t at = 0; at < COUNT_OF(parts); at++)
            if (ascii_lower(name.ptr[0]) == parts[at].ptr[0] && span_istarts(name, parts[at]))
                return true;
    return false;
}

static bool carries_key(const struct config *config, struct span name)
{
    for (size_t at = 0; at < config->key_from_count; at++)
        if (span_iequal(config->key_from[at].name, name))
            return true;
    return false;
}

/* The state of writing one subject's text. */
struct subject_writer {
    const struct subject_source *source;
    struct buf *text, *scratch;
    bool hides_keys;
    struct subject subject;
};

/* Notes whether `value` holds a key, and returns whether to spell it as a digest for that reason. */
static bool should_hide(struct subject_writer *writer, struct span value)
{
    const struct key_test *test = writer->source->key_test;
    const bool found =
        test && redact_would_hide(test->keyring, test->presented->needles, test->presented->count, value);
    writer->subject.holds_key |= found;
    return found && writer->hides_keys;
}

static void put_digest(struct buf *text, struct span value)
{
    enum { DIGEST_SHOWN = 12 };
    char digits[2 * DIGEST_SHOWN + 1];
    const struct digest digest = digest_of(value);
    hex_format(digits, digest.bytes, DIGEST_SHOWN);
    buf_add_char(text, '#');
    buf_add(text, span_of(digits));
}

/* Only in a decision does a caller choose the principal's name or account. False if it is to be spelled out.
 */
static bool put_hidden(struct subject_writer *writer, struct span kind, struct span value)
{
    if (writer->source->principal->kind != PRINCIPAL_SUBJECT || !should_hide(writer, value))
        return false;
    buf_add(writer->text, kind);
    put_digest(writer->text, value);
    return true;
}

/* A header that names another target may replace the query too. */
static unsigned count_in_overrides(const struct http_head *request, struct span name, struct buf *scratch)
{
    unsigned count = 0;
    HTTP_EACH_FIELD (field, request) {
        struct span query = field->id == FIELD_PATH_OVERRIDE ? field->value : (struct span){0};
        span_cut(&query, '?');
        if (!span_equal(query, request->query))
            count += field_in_form(query, name, scratch).count;
    }
    return count;
}

static struct field find_parameter(struct span name, const struct subject_source *source, struct buf *scratch)
{
    const struct http_head *request = source->request;
    struct span segment;
    if (source->route && route_parameter(source->route, name, &segment, scratch))
        return (struct field){source->route->disputed ? 2 : 1, segment}; /* two paths give two values */
    if (http_has(request, FIELD_PATH_OVERRIDE) && count_in_overrides(request, name, scratch))
        return (struct field){.count = 2};
    return field_in_form(request->query, name, scratch);
}

static struct field find_value(const struct per *per, const struct subject_source *source,
                               struct buf *scratch)
{
    if (!source->request)
        return (struct field){0};
    if (per->kind == PER_HEADER)
        return field_in_headers(source->request, per->name);
    if (per->kind == PER_PARAM)
        return find_parameter(per->name, source, scratch);
    return field_in_body(http_value(source->request, FIELD_CONTENT_TYPE), source->body, per->name, scratch);
}

static bool put_named_value(struct subject_writer *writer, const struct per *per)
{
    const struct subject_source *source = writer->source;
    struct field found = {0};
    if (per->kind == PER_BODY && source->request)
        found = field_in_form(source->request->query, per->name, writer->scratch);
    writer->subject.in_query |= found.count > 0;
    if (found.count == 0 || !source->query_for_body)
        found = find_value(per, source, writer->scratch);
    writer->subject.repeated |= found.count > 1;
    if (found.count != 1)
        return false;
    struct span value = found.value;
    bool secret = name_may_be_secret(per->name) || carries_key(writer->source->config, per->name) ||
                  should_hide(writer, value);
    if (per->kind != PER_HEADER) {
        value = unicode_fold_text(
            value, writer->scratch); /* a key may be in the value only before this, or only after */
        secret = secret || should_hide(writer, value);
    }
    if (value.len == 0)
        return false;
    static const struct span PREFIXES[] = {[PER_HEADER] = SPAN_INIT("header:"),
                                           [PER_PARAM] = SPAN_INIT("param:"),
                                           [PER_BODY] = SPAN_INIT("body:")};
    buf_add(writer->text, PREFIXES[per->kind]);
    text_add_escaped(writer->text, per->name);
    if (secret || value.len > LONGEST_SHOWN) {
        put_digest(writer->text, value);
    } else {
        buf_add_char(writer->text, '=');
        text_add_escaped(writer->text, value);
    }
    return true;
}

/* A list counts as one value. Two issuers may use one value for different things, so theirs differ. */
static bool put_claim(struct subject_writer *writer, struct span name)
{
    const struct principal *principal = writer->source->principal;
    struct buf *values = writer->scratch;
    buf_clear(values);
    for (struct span claims = principal->claims, value; claim_next(&claims, name, &value);) {
        if (values->len)
            buf_add_char(values, ',');
        text_add_escaped(values, value);
    }
    if (values->len == 0)
        return false;
    buf_add(writer->text, SPAN("claim:"));
    text_add_escaped(writer->text, name);
    if (name_may_be_secret(name) || values->len > LONGEST_SHOWN) {
        put_digest(writer->text, buf_span(values));
    } else {
        buf_add_char(writer->text, '=');
        buf_add(writer->text, buf_span(values));
    }
    buf_add_char(writer->text, '@');
    buf_add(writer->text, user_issuer(principal->subject));
    return true;
}

/* False if the part has no value of its own, so that the address stands in. */
static bool put_part(struct subject_writer *writer, const struct per *per)
{
    const struct principal *principal = writer->source->principal;
    struct subject *subject = &writer->subject;
    switch (per->kind == PER_ACCOUNT && principal_is_own_account(principal) ? PER_KEY : per->kind) {
    case PER_KEY:
        subject->of_principal = true;
        subject->issued &= principal_is_verified(principal);
        if (!put_hidden(writer, SPAN(SUBJECT_PREFIX), principal_name(principal)))
            buf_add(writer->text, principal->subject);
        return principal->kind != PRINCIPAL_ADDRESS;
    case PER_ACCOUNT:
        if (principal->account.len == 0)
            return false;
        subject->issued &= principal_is_verified(principal);
        if (!put_hidden(writer, SPAN("account:"), principal->account))
            account_subject(writer->text, principal->account);
        return true;
    case PER_CLAIM:
        return put_claim(writer, per->name);
    case PER_GLOBAL:
        buf_add(writer->text, SPAN("global:all"));
        return true;
    case PER_IP:
        return false;
    default:
        subject->issued = false;
        return put_named_value(writer, per);
    }
}

static struct subject write_subject(const struct limit *limit, const struct subject_source *source,
                                    struct buf scratch[2], bool hides_keys)
{
    struct subject_writer writer = {source, &scratch[0], &scratch[1], hides_keys, {.issued = true}};
    buf_clear(writer.text);
    for (size_t at = 0; at < limit->per_count; at++) {
        if (at > 0)
            buf_add_char(writer.text, ' ');
        if (put_part(&writer, &limit->per[at]))
            continue;
        if (!source->address)
            return (struct subject){0};
        char text[SUBJECT_TEXT_SIZE];
        buf_add(writer.text, address_subject(source->address, text));
        writer.subject.issued = false;
    }
    writer.subject.text = buf_span(writer.text);
    return writer.subject;
}

struct subject subject_of(const struct limit *limit, const struct subject_source *source,
                          struct buf scratch[2])
{
    return write_subject(limit, source, scratch, false);
}

struct span subject_label(const struct limit *limit, const struct subject_source *source,
                          struct buf scratch[2])
{
    return write_subject(limit, source, scratch, true).text;
}

/* Subjects such as [key, ip] cannot be listed for a key, so a reset of the key gives them all new numbers,
 * and leaves the old budgets to expire. So does an account's. Requests in flight must keep their slots. */
uint64_t subject_number(const struct weir_limiter *limiter, const struct limit *limit,
                        const struct principal *principal, struct subject subject)
{
    const uint64_t number = weir_subject(limiter, subject.text.ptr, subject.text.len);
    if (limit->per_count == 1 || limit->kind == WEIR_CONCURRENT)
        return number;
    uint64_t resets = subject.of_principal ? principal->resets : 0;
    if (principal_account_resets(principal) && limit_is_per(limit, PER_ACCOUNT))
        resets |= (uint64_t)principal_account_resets(principal) << 32;
    if (!resets)
        return number;
    const uint64_t parts[] = {htole64(number), htole64(resets)};
    return weir_subject(limiter, parts, sizeof parts);
}
