#include "jwt/download.h"

#include <jansson.h>
#include <stdlib.h>

#include "client/libcurl.h"

enum { TIMEOUT_MS = 4000, MOST_REDIRECTS = 3 };

struct download {
    const struct issuer *issuer;
    const atomic_bool *stopping;
    struct buf body;
};

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    struct buf *body = &((struct download *)context)->body;
    buf_add(body, (struct span){bytes, size * count});
    return body->failed || body->len > JWKS_MAX_BYTES ? 0 : size * count;
}

static int on_progress(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    return *((struct download *)context)->stopping;
}

/* What begins with TLS stays with it, through discovery and redirects. */
static void set_options(CURL *easy, struct download *download, const char *url)
{
    const struct issuer *issuer = download->issuer;
    const bool is_secure = span_istarts(span_of(issuer->jwks), SPAN("https:"));
    libcurl.easy_setopt(easy, CURLOPT_URL, url);
    libcurl.easy_setopt(easy, CURLOPT_PROTOCOLS_STR, is_secure ? "https" : "http,https");
    libcurl.easy_setopt(easy, CURLOPT_FOLLOWLOCATION, 1L);
    libcurl.easy_setopt(easy, CURLOPT_MAXREDIRS, (long)MOST_REDIRECTS);
    libcurl.easy_setopt(easy, CURLOPT_FAILONERROR, 1L);
    libcurl.easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)TIMEOUT_MS);
    libcurl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    libcurl.easy_setopt(easy, CURLOPT_USERAGENT, "weir/" WEIR_VERSION);
    libcurl.easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "");
    libcurl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    libcurl.easy_setopt(easy, CURLOPT_WRITEDATA, download);
    libcurl.easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, on_progress);
    libcurl.easy_setopt(easy, CURLOPT_XFERINFODATA, download);
    libcurl.easy_setopt(easy, CURLOPT_NOPROGRESS, 0L);
    if (issuer->ca_path) {
        libcurl.easy_setopt(easy, CURLOPT_CAINFO, issuer->ca_path);
        libcurl.easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
}

static bool get(struct download *download, const char *url, struct error *error)
{
    if (!libcurl_load(error))
        return false;
    CURL *easy = libcurl.easy_init();
    if (!easy)
        return error_set(error, "out of memory");
    char detail[CURL_ERROR_SIZE] = "";
    buf_clear(&download->body);
    set_options(easy, download, url);
    libcurl.easy_setopt(easy, CURLOPT_ERRORBUFFER, detail);
    const CURLcode result = libcurl.easy_perform(easy);
    libcurl.easy_cleanup(easy);
    if (download->body.len > JWKS_MAX_BYTES)
        return error_set(error, "it is larger than 1 MiB");
    return result == CURLE_OK || error_set(error, "%s", *detail ? detail : libcurl.easy_strerror(result));
}

/* OpenID Connect Discovery 1.0, section 4.3: the document must name the very issuer that it was found from.
 */
static char *discover(struct download *download, struct error *error)
{
    if (!get(download, download->issuer->jwks, error))
        return NULL;
    json_t *document = json_loadb(download->body.ptr, download->body.len, 0, NULL);
    const char *name, *url;
    char *found = NULL;
    if (json_unpack(document, "{ss ss}", "issuer", &name, "jwks_uri", &url) != 0)
        error_format(error, "it is not JSON with issuer and jwks_uri; set jwks");
    else if (!span_equal(span_of(name), download->issuer->name))
        error_format(error, "it calls the issuer \"%.200s\"; write exactly that", name);
    else if (!(found = strdup(url)))
        error_format(error, "out of memory");
    json_decref(document);
    return found;
}

struct jwks *jwks_download(const struct issuer *issuer, char **found_url, const atomic_bool *stopping,
                           struct error *error)
{
    struct download download = {.issuer = issuer, .stopping = stopping};
    struct jwks *jwks = NULL;
    struct error why;
    const bool discovers = issuer->place == JWKS_DISCOVERED;
    if (discovers && !*found_url && !(*found_url = discover(&download, &why)))
        error_format(error, "%s: %s", issuer->jwks, why.text);
    else if (!get(&download, discovers ? *found_url : issuer->jwks, &why) ||
             !(jwks = jwks_parse(buf_span(&download.body), false, &why)))
        error_format(error, "its JWKS: %s", why.text); /* the URL may hold a password */
    buf_fini(&download.body);
    if (!jwks) {
        free(*found_url);
        *found_url = NULL;
    }
    return jwks;
}
