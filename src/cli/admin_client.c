#include "cli/admin_client.h"

#include <stdlib.h>

#include "admin/token.h"
#include "client/libcurl.h"
#include "gateway/control.h"

enum { TIMEOUT_MS = 5000, ANSWER_MOST = 16 << 20 };

/* Sets `socket_path`, and `base` but for its slash. */
static void set_address(struct admin_client *client, const struct listen_address *address)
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

/* Asks the running gateway first: the default address in `config` may be another program's. False if it is
 * off. */
static bool find_address(const struct admin_client *client, const struct config *config,
                         struct listen_address *address)
{
    if (config->admin)
        *address = *config->admin;
    const bool told = client->source.admin || address->endpoint.is_unix;
    const enum control_result asked =
        told ? CONTROL_UNREACHABLE : control_find_admin(config->data_dir, &address->endpoint);
    return asked == CONTROL_UNREACHABLE ? config->admin != NULL : asked == CONTROL_DONE;
}

static bool locate(struct admin_client *client, const struct config *config, struct error *error)
{
    const struct span url = span_of(client->url);
    if (client->url && !span_istarts(url, SPAN("http://")) && !span_istarts(url, SPAN("https://")))
        return error_set(error, "--url starts with http:// or https://, as in https://weir.example.com");
    struct listen_address address = {0};
    if (!client->url && !find_address(client, config, &address))
        return error_set(error, "`admin` is off; give it an address, such as 127.0.0.1:8081, and reload");
    if (client->url)
        buf_add(&client->base, url);
    else
        set_address(client, &address);
    if (!client->url || url.ptr[url.len - 1] != '/')
        buf_add_char(&client->base, '/');
    return true;
}

int admin_client_open(struct admin_client *client)
{
    struct error error;
    if (!libcurl_load(&error))
        return cli_fail(EXIT_FAILURE, "%s", error.text);
    struct config *config = settings_load(&client->source);
    buf_add(&client->token, span_of(getenv("WEIR_ADMIN_TOKEN")));
    int status = 0;
    if (!locate(client, config, &error))
        status = cli_fail(EXIT_MISTAKE, "%s", error.text);
    else if (!client->token.len && !admin_token_load(config, false, &client->token, &error))
        status = cli_fail(EXIT_FAILURE, "%s", error.text);
    config_free(config);
    return status;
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
