#include "gateway/filters/decoder.h"

void decoder_init(struct decoder *decoder, const struct http_head *response)
{
    const struct span coding = http_content_coding(response);
    *decoder = (struct decoder){0};
    if (coding.len == 0)
        return;
    if (http_list_has(SPAN("gzip, x-gzip, deflate"), coding))
        decoder->inflater = inflater_new(INFLATER_ANY_RATIO);
    decoder->failed = !decoder->inflater;
}

void decoder_fini(struct decoder *decoder)
{
    inflater_free(decoder->inflater);
}

void decoder_bound_output(const struct decoder *decoder, struct exchange *exchange)
{
    if (decoder->inflater)
        exchange->response_step = (256 << 10) / INFLATER_ANY_RATIO;
}

void decoder_add(struct decoder *decoder, struct span piece, struct transaction *txn,
                 void (*take)(struct transaction *txn, struct span part))
{
    if (decoder->failed)
        return;
    if (!decoder->inflater) {
        take(txn, piece);
        return;
    }
    enum inflater_status status;
    inflater_add(decoder->inflater, piece);
    while ((status = inflater_read(decoder->inflater, UINT64_MAX, &piece)) == INFLATER_OUTPUT)
        take(txn, piece);
    decoder->failed = status == INFLATER_FAILED;
}

void decoder_limit_codings(struct exchange *exchange, bool may_compress)
{
    bool takes_gzip = false;
    for (size_t at = 0; at < exchange->request.field_count; at++) {
        struct http_field *field = &exchange->request.fields[at];
        if (span_iequal(field->name, SPAN("accept-encoding"))) {
            takes_gzip |= http_list_has(field->value, SPAN("gzip"));
            field->hop = true;
        }
        /* These would compress each message inside the body. */
        field->hop |= span_iequal(field->name, SPAN("sec-websocket-extensions")) ||
                      span_iequal(field->name, SPAN("grpc-accept-encoding")) ||
                      span_iequal(field->name, SPAN("connect-accept-encoding"));
    }
    http_put_field(&exchange->added, SPAN("Accept-Encoding"),
                   takes_gzip && may_compress ? SPAN("gzip") : SPAN("identity"));
}
