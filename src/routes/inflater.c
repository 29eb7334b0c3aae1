#include "routes/inflater.h"

#include <stdlib.h>
#include <zlib.h>

#include "base/buf.h"

enum { FREE_OUTPUT = 1 << 20 };

struct inflater {
    z_stream stream;
    bool started, failed;
    unsigned max_ratio;
    uint64_t total_in, total_out; /* zlib's own totals start again with each gzip member */
    struct buf input;
    size_t input_read;
    char output[4096];
};

struct inflater *inflater_new(unsigned max_ratio)
{
    struct inflater *inflater = calloc(1, sizeof *inflater);
    if (inflater)
        inflater->max_ratio = max_ratio;
    return inflater;
}

void inflater_free(struct inflater *inflater)
{
    if (!inflater)
        return;
    if (inflater->started)
        inflateEnd(&inflater->stream);
    buf_fini(&inflater->input);
    free(inflater);
}

void inflater_add(struct inflater *inflater, struct span piece)
{
    if (inflater->failed || piece.len == 0)
        return;
    buf_add(&inflater->input, piece);
    inflater->total_in += piece.len;
    inflater->failed = inflater->input.failed;
    if (inflater->started || inflater->failed)
        return;
    /* Some clients send `deflate` without zlib's header (RFC 9110 8.4.1.2). */
    enum { GZIP_FIRST_BYTE = 0x1f, DETECT_HEADER = 32 };
    const bool has_header = piece.ptr[0] == GZIP_FIRST_BYTE || (piece.ptr[0] & 0x0f) == Z_DEFLATED;
    inflater->started =
        inflateInit2(&inflater->stream, has_header ? MAX_WBITS + DETECT_HEADER : -MAX_WBITS) == Z_OK;
    inflater->failed = !inflater->started;
}

enum inflater_status inflater_read(struct inflater *inflater, uint64_t max_total, struct span *output)
{
    if (inflater->failed)
        return INFLATER_FAILED;
    if (!inflater->started)
        return INFLATER_DRAINED;
    if (inflater->total_out >= max_total)
        return INFLATER_PAUSED;
    z_stream *stream = &inflater->stream;
    stream->next_in = (Bytef *)inflater->input.ptr + inflater->input_read;
    stream->avail_in = (uInt)(inflater->input.len - inflater->input_read);
    stream->next_out = (Bytef *)inflater->output;
    stream->avail_out = sizeof inflater->output;
    int result = inflate(stream, Z_NO_FLUSH);
    if (result == Z_BUF_ERROR) { /* zlib needs more input */
        inflater->input.len = inflater->input_read = 0;
        return INFLATER_DRAINED;
    }
    inflater->input_read = inflater->input.len - stream->avail_in;
    *output = (struct span){inflater->output, sizeof inflater->output - stream->avail_out};
    inflater->total_out += output->len;
    if (result == Z_STREAM_END) /* another gzip member may follow */
        result = inflateReset(stream);
    inflater->failed =
        result != Z_OK || inflater->total_out > FREE_OUTPUT + inflater->max_ratio * inflater->total_in;
    return INFLATER_OUTPUT;
}

bool inflater_is_midway(const struct inflater *inflater)
{
    return inflater->stream.total_in > 0;
}
