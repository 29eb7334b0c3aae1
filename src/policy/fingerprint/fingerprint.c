#include "policy/fingerprint/fingerprint.h"

#include "policy/fingerprint/authorization.h"
#include "policy/fingerprint/parts.h"
#include "routes/field.h"

/* What a request says of who is calling and of what to do, besides its credentials. */
struct survey {
    struct value_set secrets, sessions, actors, operations, other_cookies, query_secrets;
};

bool attempt_reads_key_from(const struct attempt *attempt, enum key_place place, struct span name)
{
    for (size_t i = 0; i < attempt->config->key_from_count && !attempt->credentials.too_many; i++) {
        const struct key_source *source = &attempt->config->key_from[i];
        if (source->place == place &&
            (place == KEY_IN_HEADER ? field_is_header(name, source->name) : span_equal(name, source->name)))
            return true;
    }
    return false;
}

static enum role cookie_role(const struct config *config, struct span name)
{
    for (size_t i = 0; i < config->session_cookie_count; i++)
        if (span_equal(name, config->session_cookies[i]))
            return ROLE_SECRET;
    return config->session_cookies ? ROLE_REGENERATED : role_of_cookie(name);
}

static void survey_cookies(struct survey *survey, const struct attempt *attempt, struct span cookies)
{
    while (cookies.len) {
        const struct span cookie = span_trim(span_cut(&cookies, ';'));
        struct span value = cookie;
        const struct span name = span_trim(span_cut(&value, '='));
        const enum role role = cookie_role(attempt->config, name);
        if (!cookie.len || role == ROLE_REGENERATED || attempt_reads_key_from(attempt, KEY_IN_COOKIE, name))
            continue;
        const bool is_flag = http_list_has(SPAN("0,1,true,false,yes,no"), value); /* as in logged_in=no */
        struct value_set *set = role == ROLE_ACTOR ? &survey->actors : &survey->other_cookies;
        if (role == ROLE_SECRET && value.len && !is_flag)
            set = &survey->sessions;
        value_set_add(set, "cookie", SPAN(""), cookie);
    }
}

/* A signature in a header is made afresh, but may name the key that made it (RFC 9421 2.3). */
static void survey_signature(struct survey *survey, struct span parameters)
{
    while (parameters.len) {
        for (struct span member = span_cut(&parameters, ','); member.len;) {
            const struct span parameter = span_trim(span_cut(&member, ';'));
            if (span_istarts(parameter, SPAN("keyid=")))
                value_set_add(&survey->actors, "signer", SPAN(""), parameter);
        }
    }
}

static void survey_header(struct survey *survey, const struct http_field *field)
{
    const enum role role = role_of_name(field->name);
    if (role == ROLE_SECRET && field->value.len)
        value_set_add(&survey->secrets, "header", field->name, field->value);
    else if (role == ROLE_ACTOR)
        value_set_add(&survey->actors, "header", field->name, field->value);
    else if (role == ROLE_OPERATION)
        value_set_add(&survey->operations, "header", field->name, field->value);
    else if (role == ROLE_REGENERATED)
        survey_signature(survey, field->value);
}

static struct survey survey_of(const struct attempt *attempt)
{
    struct survey survey = {0};
    HTTP_EACH_FIELD (field, attempt->request) {
        if (field->id == FIELD_COOKIE)
            survey_cookies(&survey, attempt, field->value);
        else if (!field->hop && field->id != FIELD_AUTHORIZATION &&
                 !attempt_reads_key_from(attempt, KEY_IN_HEADER, field->name))
            survey_header(&survey, field);
    }
    for (struct span query = attempt->request->query; query.len;) {
        struct span value = span_cut(&query, '&');
        const struct span name = span_cut(&value, '=');
        if (value.len && role_of_name(name) == ROLE_SECRET &&
            !attempt_reads_key_from(attempt, KEY_IN_QUERY, name))
            value_set_add(&survey.query_secrets, "query", name, value);
    }
    return survey;
}

/* The head */

/* The gateway cannot verify a signature, so a reply is given for another one only where something else in the
 * request is a secret. */
static bool may_ignore_signatures(const struct attempt *attempt, const struct survey *survey)
{
    return attempt->key_is_random || attempt->has_issued_key || attempt->credentials.count ||
           survey->sessions.count;
}

static bool query_is_signed(struct span query)
{
    while (query.len) {
        struct span parameter = span_cut(&query, '&');
        if (name_is_signature(span_cut(&parameter, '=')))
            return true;
    }
    return false;
}

/* "_" is how jQuery and its heirs get past caches. */
static void add_query(struct digester *digester, const struct attempt *attempt, bool ignores_signatures)
{
    struct span query = attempt->request->query;
    const bool is_signed = ignores_signatures && query_is_signed(query);
    while (query.len) {
        const struct span parameter = span_cut(&query, '&');
        struct span value = parameter;
        const struct span name = span_cut(&value, '=');
        if (!span_equal(name, SPAN("_")) && !(is_signed && name_goes_with_signature(name)) &&
            !attempt_reads_key_from(attempt, KEY_IN_QUERY, name))
            add_part(digester, parameter);
    }
}

/* A name may select a tenant. An address or a port only says which gateway was reached. */
static struct digest host_digest(struct span authority)
{
    struct value_set set = {0};
    struct ip address;
    const struct span host = span_cut(&authority, ':');
    if (host.len && memchr(host.ptr, '.', host.len) && !ip_parse(host, &address))
        value_set_add(&set, "host", host, SPAN(""));
    return set.sum;
}

static bool is_credential(const struct attempt *attempt, struct span secret)
{
    const struct digest digest = digest_of(secret);
    return credentials_have(&attempt->credentials, secret) || attempt_key_has(attempt, &digest);
}

/* Adds what it holds besides a credential. */
static void add_authorization(struct value_set *set, const struct attempt *attempt, struct span value,
                              bool ignores_signatures)
{
    struct digest signer;
    struct span token = value, password = authorization_basic_pair(value, attempt->scratch);
    const struct span user = span_cut(&password, ':');
    span_cut(&token, ' ');
    if (is_credential(attempt, user))
        value_set_add(set, "password", SPAN(""), password);
    else if (is_credential(attempt, password))
        value_set_add(set, "user", SPAN(""), user);
    else if (ignores_signatures && authorization_signer(value, &signer))
        value_set_add(set, "signer", SPAN(""), digest_span(&signer));
    else if (!is_credential(attempt, span_trim(token)) && !is_credential(attempt, value))
        value_set_add(set, "authorization", SPAN(""), value);
}

/* Users may share one key and differ in any of this, and none of them must get another's reply. */
static struct digest head_digest(const struct attempt *attempt, const struct survey *survey)
{
    const bool ignores_signatures = may_ignore_signatures(attempt, survey);
    struct value_set credentials = {0};
    for (const struct digest *secret = attempt->credentials.digests;
         secret < attempt->credentials.digests + attempt->credentials.count; secret++)
        if (!attempt_key_has(attempt, secret))
            value_set_add(&credentials, "credential", SPAN(""), digest_span(secret));
    if (attempt->user)
        value_set_add(&credentials, "account", SPAN(""), attempt->user->account);
    HTTP_EACH_FIELD (field, attempt->request)
        if (field->id == FIELD_AUTHORIZATION)
            add_authorization(&credentials, attempt, field->value, ignores_signatures);

    const struct digest sums[] = {credentials.sum,
                                  survey->secrets.sum,
                                  survey->sessions.sum,
                                  survey->actors.sum,
                                  survey->operations.sum,
                                  survey->other_cookies.sum,
                                  host_digest(attempt->request->authority),
                                  host_digest(http_value(attempt->request, FIELD_X_FORWARDED_HOST))};
    struct digester digester;
    digester_init(&digester);
    digester_add(&digester, (struct span){(const char *)sums, sizeof sums});
    add_part(&digester, attempt->request->method_text);
    add_part(&digester, attempt->request->path);
    add_query(&digester, attempt, ignores_signatures);
    return digester_end(&digester);
}

/* The owner */

static struct digest id_under(const char *kind, struct digest owner, struct span place, struct span key)
{
    struct digester digester;
    digester_init(&digester);
    add_part(&digester, span_of(kind));
    add_digest(&digester, owner);
    add_part(&digester, place);
    add_part(&digester, key);
    return digester_end(&digester);
}

/* The owner is the best proof of who is calling. Failing any, whoever knows a random key is its owner, from
 * any address. */
static void find_owner(struct fingerprint *digests, const struct attempt *attempt,
                       const struct survey *survey)
{
    const struct exact_digests exact = exact_digests_of(attempt);
    const struct value_set *proof = survey->secrets.count ? &survey->secrets : &survey->sessions;
    if (!proof->count)
        proof = &survey->query_secrets;
    struct digest signer;
    if (!attempt->has_issued_key && !attempt->user && !attempt->credentials.count &&
        may_ignore_signatures(attempt, survey) &&
        authorization_signer(http_value(attempt->request, FIELD_AUTHORIZATION), &signer)) {
        digests->id = id_under("signer", signer, digest_span(&survey->sessions.sum), attempt->key);
    } else if (exact.has_owner) {
        digests->id = exact.id;
    } else if (proof->count) {
        digests->id = id_under("secret", proof->sum, SPAN(""), attempt->key);
    } else {
        char text[SUBJECT_TEXT_SIZE];
        const struct value_set *names = survey->actors.count ? &survey->actors : &survey->other_cookies;
        digests->by_address = !attempt->key_is_random;
        digests->id =
            id_under("anonymous", names->sum,
                     digests->by_address ? address_subject(attempt->address, text) : SPAN(""), attempt->key);
    }
}

/* Two callers may both choose a key that is not random. So such a key has a signature only if the request
 * names a signer or a token's subject. */
static struct digest signature_of(const struct attempt *attempt)
{
    const struct http_head *request = attempt->request;
    const struct span authorization = http_value(request, FIELD_AUTHORIZATION);
    struct digest named = {0};
    if (!attempt->key_is_random && (attempt->has_issued_key || attempt->credentials.count > 1 ||
                                    !(authorization_signer(authorization, &named) ||
                                      authorization_token_subject(authorization, &named, attempt->scratch))))
        return (struct digest){0};
    struct digester digester;
    digester_init(&digester);
    add_digest(&digester, named);
    add_part(&digester, attempt->key);
    add_part(&digester, request->method_text);
    add_part(&digester, request->path);
    return digester_end(&digester);
}

struct fingerprint fingerprint_of(const struct attempt *attempt)
{
    const struct survey survey = survey_of(attempt);
    struct fingerprint digests = {.signature = signature_of(attempt), .head = head_digest(attempt, &survey)};
    find_owner(&digests, attempt, &survey);
    return digests;
}
