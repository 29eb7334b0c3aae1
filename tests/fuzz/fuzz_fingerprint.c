/* Lines of fields, an empty line and a body. The fields are those of an idempotent request, and of its reply.
 */
#include <assert.h>

#include "fuzz.h"
#include "policy/fingerprint/body.h"
#include "policy/fingerprint/fingerprint.h"
#include "policy/fingerprint/key.h"

enum { MOST_FIELDS = 16 };

static struct body_fingerprint print_in_pieces(struct span content_type, struct span body, size_t piece)
{
    struct body_digester digester;
    body_digester_init(&digester, content_type);
    for (; body.len; body = span_skip(body, MIN(piece, body.len)))
        body_digester_add(&digester, span_take(body, piece), false);
    body_digester_add(&digester, body, true);
    return body_digester_result(&digester);
}

static void print_head(const struct http_head *request, struct span lines)
{
    static const struct config config = {.key_from = {{KEY_IN_BEARER, {0}},
                                                      {KEY_IN_BASIC_USER, {0}},
                                                      {KEY_IN_COOKIE, SPAN_INIT("k")},
                                                      {KEY_IN_QUERY, SPAN_INIT("k")}},
                                         .key_from_count = 4};
    char text[IDEMPOTENCY_KEY_MOST];
    struct buf scratch = {0};
    struct attempt attempt = {&config, request, &(struct ip){0}, idempotency_key_read(request, text),
                              .scratch = &scratch};
    attempt.key_is_random = idempotency_key_is_random(attempt.key);
    attempt.credentials = exact_credentials(&attempt);
    const struct fingerprint digests = fingerprint_of(&attempt);
    assert(!attempt.key_is_random || !digests.by_address);
    fingerprint_variant(&attempt, lines, fingerprint_can_decode(request, lines));
    buf_fini(&scratch);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span rest = {(const char *)data, size};
    struct http_field fields[MOST_FIELDS];
    struct http_head request = {.fields = fields, .method_text = SPAN("POST")};
    struct buf lines = {0};
    request.authority = request.query = span_cut(&rest, '\n');
    for (struct span line; request.field_count < MOST_FIELDS && (line = span_cut(&rest, '\n')).len;) {
        const struct span name = span_cut(&line, ':');
        if (name.len && http_is_token(name) && http_is_value(line))
            http_add_field(&request, name, span_trim(line));
    }
    http_put_fields(&lines, &request, 0);
    print_head(&request, buf_span(&lines));
    buf_fini(&lines);

    const struct span type = http_value(&request, FIELD_CONTENT_TYPE);
    const struct body_fingerprint whole = print_in_pieces(type, rest, SIZE_MAX),
                                  split = print_in_pieces(type, rest, 1);
    assert(whole.len == split.len && digest_equal(&whole.digest, &split.digest));
    return 0;
}
