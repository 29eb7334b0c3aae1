/* Quantities as people type them, in a file or on a command line. An error says what to write instead. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* `count` in each period. Whole months or years also have `months` set, for use on a calendar. */
struct rate {
    uint64_t count;
    uint64_t period_ns;
    uint32_t months;
};

/* The period by which a window is known in stored data: 30 days for each month, even in a year. */
uint64_t rate_nominal_ns(struct rate rate);

/* 10/s, 5/15min, 100 / minute, 10r/s, 100 per hour, 10_000/h, 50000/month; any letter case. */
bool rate_parse(struct span text, struct rate *rate, struct error *error);

/* 40, 10_000, 10,000, 1.5k, 2M. */
bool count_parse(struct span text, uint64_t *count, struct error *error);

/* Money is counted in millionths. */
enum { MONEY_SCALE = 1000000 };

/* 20, 0.15, $2.50, 10k; and such an amount in each period, as in 0.50/day. */
bool money_parse(struct span text, uint64_t *millionths, struct error *error);
bool money_rate_parse(struct span text, struct rate *rate, struct error *error);

/* 250ms, 10s, 1.5 hours, 1h30m, 7d, 0. Here a month is 30 days and a year 365. */
bool duration_parse(struct span text, uint64_t *ns, struct error *error);

/* 512, 32KiB, 256MB, 1 gb. KB is 1000 bytes; KiB and K are 1024. */
bool size_parse(struct span text, uint64_t *bytes, struct error *error);

/* The shortest spellings that the parsers read back: 5/15min, 90s. */
void rate_format(struct buf *out, struct rate rate);
void money_format(struct buf *out, uint64_t millionths);
void money_rate_format(struct buf *out, struct rate rate);
void duration_format(struct buf *out, uint64_t ns);
void size_format(struct buf *out, uint64_t bytes);
