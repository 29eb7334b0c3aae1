#include "webhooks/post.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <time.h>

#include "base/buf.h"

static bool add_field(struct post *post, const char *name, const char *value)
{
    struct buf line = {0};
    buf_printf(&line, "%s%s", name, value);
    struct curl_slist *fields = *buf_text(&line) ? libcurl.slist_append(post->fields, line.ptr) : NULL;
    buf_fini(&line);
    if (fields)
        post->fields = fields;
    return fields != NULL;
}

/* The time is the system's, and that of this try: receivers compare it with their own clocks. */
static bool sign(struct post *post, struct span key)
{
    const struct webhook_event *event = post->event;
    char timestamp[U64_DIGITS + 1];
    unsigned char mac[DIGEST_SIZE], signature[2 * DIGEST_SIZE];
    *put_u64(timestamp, (uint64_t)time(NULL)) = '\0';
    struct buf content = {0};
    buf_printf(&content, "%s.%s.%.*s", event->id, timestamp, (int)event->len, event->body);
    const bool is_signed =
        !content.failed &&
        HMAC(EVP_sha256(), key.ptr, (int)key.len, (const unsigned char *)content.ptr, content.len, mac, NULL);
    buf_fini(&content);
    if (!is_signed)
        return false;
    EVP_EncodeBlock(signature, mac, sizeof mac);
    return add_field(post, "webhook-id: ", event->id) && add_field(post, "webhook-timestamp: ", timestamp) &&
           add_field(post, "webhook-signature: v1,", (const char *)signature);
}

/* Only the status matters, so a body ends the transfer. */
static size_t refuse_body(const char *bytes, size_t size, size_t count, void *context)
{
    (void)bytes, (void)size, (void)count, (void)context;
    return 0;
}

bool post_init(struct post *post, const struct webhook *webhook, struct webhook_event *event)
{
    *post = (struct post){.event = event, .easy = libcurl.easy_init()};
    if (!post->easy || !sign(post, webhook->key) || !add_field(post, "Content-Type: ", "application/json") ||
        !add_field(post, "Expect:", ""))
        return false;
    libcurl.easy_setopt(post->easy, CURLOPT_URL, webhook->url);
    libcurl.easy_setopt(post->easy, CURLOPT_PROTOCOLS_STR, "http,https");
    libcurl.easy_setopt(post->easy, CURLOPT_HTTPHEADER, post->fields);
    libcurl.easy_setopt(post->easy, CURLOPT_POSTFIELDSIZE, (long)event->len);
    libcurl.easy_setopt(post->easy, CURLOPT_POSTFIELDS, event->body);
    libcurl.easy_setopt(post->easy, CURLOPT_TIMEOUT_MS, (long)POST_TIMEOUT_MS);
    libcurl.easy_setopt(post->easy, CURLOPT_NOSIGNAL, 1L);
    libcurl.easy_setopt(post->easy, CURLOPT_USERAGENT, "weir/" WEIR_VERSION);
    libcurl.easy_setopt(post->easy, CURLOPT_WRITEFUNCTION, refuse_body);
    if (webhook->ca_path) {
        libcurl.easy_setopt(post->easy, CURLOPT_CAINFO, webhook->ca_path);
        libcurl.easy_setopt(post->easy, CURLOPT_CAPATH, NULL);
    }
    return true;
}

void post_fini(struct post *post)
{
    libcurl.easy_cleanup(post->easy);
    libcurl.slist_free_all(post->fields);
    free(post->event);
    *post = (struct post){0};
}

bool post_succeeded(const struct post *post, CURLcode result, struct error *error)
{
    long status = 0;
    libcurl.easy_getinfo(post->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status < 200)
        return error_set(error, "%s", libcurl.easy_strerror(result));
    return status < 300 || error_set(error, "it answered %ld", status);
}
