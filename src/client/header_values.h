/* The numbers and times that APIs put in headers. Each reader takes a whole value or nothing. */
#pragma once

#include "base/clock.h"
#include "base/span.h"

/* Stands for a figure that a response did not give. */
enum { UNKNOWN = -1 };

/* From these on, a number is Unix time in seconds, and in milliseconds. */
#define LEAST_EPOCH_S 1000000000
#define LEAST_EPOCH_MS 1000000000000

/* Delays saturate here, as in RFC 9111 1.2.2. */
#define LONGEST_DELAY_NS ((int64_t)NS_PER_S * INT32_MAX)

struct time_value {
    int64_t delay_ns; /* 0 for the past; UNKNOWN for a bad value */
    bool dated;       /* it named an instant rather than a delay */
};

/* Up to 15 digits, and any fraction is dropped; else UNKNOWN. */
int64_t count_read(struct span text);

/* A number of `unit_ns`, in nanoseconds; else UNKNOWN. */
int64_t delay_read(struct span text, uint64_t unit_ns);

/* An HTTP date in Unix nanoseconds; else UNKNOWN. */
int64_t date_read(struct span text);

/* Seconds, a duration such as 2m7.5s, an HTTP date or an RFC 3339 time, measured from `unix_ns`. With
 * `epochs`, a large number is Unix time. */
struct time_value time_value_read(struct span text, int64_t unix_ns, bool epochs);
