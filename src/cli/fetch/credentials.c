#include "cli/fetch/credentials.h"

#include "cli/fetch/urls.h"
#include "cli/fetch/verbose.h"

void credentials_init(struct credentials *credentials, const struct weir_request *given, struct span query,
                      struct span base)
{
    *credentials = (struct credentials){.without = *given, .base = base};
    size_t kept = 0;
    for (size_t i = 0; i < given->header_count; i++)
        if (!given->headers[i].value || !verbose_is_secret(span_of(given->headers[i].name)))
            credentials->headers[kept++] = given->headers[i];
        else
            credentials->in_header = given->headers[i].name;
    credentials->without.headers = credentials->headers;
    credentials->without.header_count = kept;
    while (query.len) {
        struct span parameter = span_cut(&query, '&');
        credentials->in_query |= verbose_is_secret(span_cut(&parameter, '='));
    }
}

void credentials_fini(struct credentials *credentials)
{
    url_fini(&credentials->home);
    buf_fini(&credentials->latest);
}

static struct span host_of(const struct url *url)
{
    struct span host = url_origin(url);
    span_cut(&host, '/');
    return span_take(host, (size_t)((const char *)memrchr(host.ptr, ':', host.len) - host.ptr));
}

/* Sets `latest_place`. Few neighbours differ in their origins. */
static void locate(struct credentials *credentials, struct span text)
{
    if (span_equal(urls_origin(text), buf_span(&credentials->latest)))
        return;
    buf_clear(&credentials->latest);
    buf_add(&credentials->latest, urls_origin(text));
    struct url url;
    struct error ignored;
    if (url_init(&url, NULL, text, &ignored) || !span_equal(host_of(&url), host_of(&credentials->home)))
        credentials->latest_place = PLACE_OTHER_HOST;
    else
        credentials->latest_place = url_same_origin(&url, &credentials->home) ? PLACE_HOME : PLACE_SAME_HOST;
    url_fini(&url);
}

bool credentials_check(struct credentials *credentials, struct span url, struct error *error)
{
    if (!credentials->in_header && !credentials->in_query)
        return true;
    if (!credentials->home.handle &&
        url_init(&credentials->home, NULL, credentials->base.len ? credentials->base : url, error))
        return false;
    locate(credentials, url);
    if (credentials->latest_place == PLACE_HOME)
        return true;
    if (credentials->in_query)
        return error_set(error,
                         "the credential that -G adds is for %.*s, and this line goes elsewhere; give "
                         "it a job of its own",
                         SPAN_ARG(url_origin(&credentials->home)));
    if (!credentials->base.len && credentials->latest_place == PLACE_OTHER_HOST)
        return error_set(error,
                         "this is a second host, and a credential such as %s goes to only one; name "
                         "that with --base, and give other lines their own \"headers\"",
                         credentials->in_header);
    credentials->withheld++;
    return true;
}

const struct weir_request *credentials_for(struct credentials *credentials, struct span url,
                                           const struct weir_request *given)
{
    if (!credentials->in_header)
        return given;
    locate(credentials, url);
    return credentials->latest_place == PLACE_HOME ? given : &credentials->without;
}
