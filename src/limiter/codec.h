/* Limits and budgets as bytes, for both stores. Whoever frames these bytes gives them a version. */
#pragma once

#include "base/buf.h"
#include "base/macros.h"
#include "limiter/rule.h"

/* After the first mistake every read gives 0, so a caller reads freely and checks `failed` once. */
struct reader {
    struct span rest;
    bool failed;
};

/* Seven bits to a byte, lowest first. */
void codec_put(struct buf *out, uint64_t value);
uint64_t codec_get_long(struct reader *reader, uint64_t most);

static inline uint64_t codec_get(struct reader *reader, uint64_t most)
{
    if (!reader->rest.len || (uint8_t)*reader->rest.ptr > MIN(most, 0x7f))
        return codec_get_long(reader, most);
    reader->rest.len--;
    return (uint8_t)*reader->rest.ptr++;
}

/* Eight bytes, lowest first. */
void codec_put_fixed(struct buf *out, uint64_t value);
uint64_t codec_get_fixed(struct reader *reader);

/* A view of the next `len` bytes. If there are fewer, it fails and gives those. */
static inline struct span codec_get_span(struct reader *reader, size_t len)
{
    const struct span rest = reader->rest;
    if (UNLIKELY(len > rest.len)) {
        *reader = (struct reader){span_skip(rest, rest.len), .failed = true};
        return rest;
    }
    reader->rest = span_skip(rest, len);
    return (struct span){rest.ptr, len};
}

/* The length, and the bytes. */
void codec_put_text(struct buf *out, struct span text);

/* All of a limit but its ban, which is no part of what was spent. */
void codec_put_limit(struct buf *out, const struct weir_limit *limit);
const struct weir_rule *codec_get_rule(struct reader *reader, struct rules *rules);

/* What is read is safe for every function of budget.h, and has room for BUDGET_MARKS. */
void codec_put_budget(struct buf *out, const struct budget *budget, const struct weir_limit *limit);
void codec_get_budget(struct reader *reader, struct budget *budget, const struct weir_limit *limit);

/* No stored time is later, which leaves room to add periods and debts to it. */
#define CODEC_LATEST_NS (UINT64_C(1) << 63)
