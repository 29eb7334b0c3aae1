#include "admin/client.h"

#include "client/libcurl.h"
#include "config/config.h"

enum { TIMEOUT_MS = 5000, ANSWER_MOST = 16 << 20 };

void admin_client_set_address(struct admin_client *client, const struct listen_address *address)
{
    struct endpoint endpoint = address->endpoint;
    const char *scheme = address->certificate_count ? "https" : "http";
    if (endpoint.is_unix) {
        buf_add(&client->socket_path, span_of(endpoint.host));
        buf_printf(&client->base, "%s://localhost", scheme);
        return;
    }
    /* "Every interface" is not somewhere to connect to. */
    if (strcmp(endpoint.host, "0.0.0.0") == 0)
        endpoint = (struct endpoint){.host = "127.0.0.1", .port = endpoint.port};
    else if (strcmp(endpoint.host, "::") == 0)
        endpoint = (struct endpoint){.host = "::1", .port = endpoint.port};
    char text[ENDPOINT_TEXT_SIZE];
    buf_printf(&client->base, "%s://%s", scheme, endpoint_format(&endpoint, text));
}

void admin_client_fini(struct admin_client *client)
{
    buf_fini(&client->base);
    buf_fini(&client->token);
    buf_fini(&client->socket_path);
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    struct buf *body = context;
    buf_add(body, (struct span){bytes, size * count});
    return body->failed || body->len > ANSWER_MOST ? 0 : size * count;
}

static CURLcode transfer(struct admin_client *client, const char *url, struct buf *body, long *status)
{
    CURL *curl = libcurl.easy_init();
    if (!curl)
        return CURLE_FAILED_INIT;
    libcurl.easy_setopt(curl, CURLOPT_URL, url);
    libcurl.easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    libcurl.easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, buf_text(&client->token));
    /* http_proxy would be shown the token. */
    libcurl.easy_setopt(curl, CURLOPT_PROXY, "");
    libcurl.easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)TIMEOUT_MS);
    libcurl.easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    libcurl.easy_setopt(curl, CURLOPT_WRITEDATA, body);
    if (client->socket_path.len)
        libcurl.easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, buf_text(&client->socket_path));
    if (client->ca_path)
        libcurl.easy_setopt(curl, CURLOPT_CAINFO, client->ca_path);
    const CURLcode code = libcurl.easy_perform(curl);
    libcurl.easy_getinfo(curl, CURLINFO_RESPONSE_CODE, status);
    libcurl.easy_cleanup(curl);
    return code;
}

static void explain(struct admin_client *client, CURLcode code, long status, const char *detail,
                    struct error *error)
{
    const char *where = buf_text(client->socket_path.len ? &client->socket_path : &client->base);
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        error_format(error,
                     "the certificate of %s is not trusted; give its name with --url, and its "
                     "authority with --cacert",
                     where);
    else if (code != CURLE_OK)
        error_format(error, "cannot reach %s: %s; start weir serve, or repeat its -c or --data-dir here",
                     where, libcurl.easy_strerror(code));
    else if (status == 401)
        error_format(error, "%s refused the token; name its file with -c, or set WEIR_ADMIN_TOKEN", where);
    else if (detail)
        error_format(error, "%s", detail);
    else
        error_format(error, "%s answered %ld, and not as Weir's admin API does; check the address", where,
                     status);
}

json_t *admin_client_get(struct admin_client *client, const char *target, struct error *error)
{
    struct buf url = {0}, body = {0};
    buf_printf(&url, "%s%s", buf_text(&client->base), target);
    long status = 0;
    const CURLcode code = transfer(client, buf_text(&url), &body, &status);
    json_t *answer = json_loads(buf_text(&body), 0, NULL);
    buf_fini(&url);
    buf_fini(&body);
    if (code == CURLE_OK && status == 200 && json_is_object(answer))
        return answer;
    explain(client, code, status, json_string_value(json_object_get(answer, "detail")), error);
    json_decref(answer);
    return NULL;
}

void url_add_escaped(struct buf *out, const char *text)
{
    char *escaped = libcurl.easy_escape(NULL, text, 0);
    buf_add(out, span_of(escaped));
    out->failed |= !escaped;
    libcurl.free(escaped);
}
