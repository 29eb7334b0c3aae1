/* The flags that `weir fetch` and `weir pace` share. */
#pragma once

#include <weir/client.h>

#include "cli/args.h"
#include "client/terms.h"

struct pacing_flags {
    struct weir_client_options options;
    struct terms terms;
    const char *retry, *concurrency, *priority;
    bool silent;
};

/* clang-format off */
#define PACING_FLAGS(flags) \
    {"rate", 0, "RATE", "send no faster than this, such as 10/s", .text = &(flags)->options.rate}, \
    {"limit", 0, "LIMIT", "keep within this too, such as 1000/day or 'POST 1/s'; may repeat", .each = pacing_add_limit, .context = (flags)}, \
    {"concurrency", 0, "N", "at most N requests in flight, over all your processes", .text = &(flags)->concurrency}, \
    {"priority", 0, "LEVEL", "high or low: go before or after other requests on the same budget", .text = &(flags)->priority}, \
    {"cache", 0, "DIR", "keep responses there, and reuse them", .text = &(flags)->options.cache_dir}, \
    {"retry", 0, "N", "retries after the first attempt (4)", .text = &(flags)->retry}, \
    {"idempotent", 0, NULL, "give each POST and PATCH an Idempotency-Key", .on = &(flags)->options.idempotent}, \
    {"call-site", 0, "NAME", "send X-Call-Site: NAME", .text = &(flags)->options.call_site}, \
    {"no-share", 0, NULL, "do not share budgets with other processes", .on = &(flags)->options.unshared}, \
    {"cacert", 0, "FILE", "trust these certificates, not the system's", .text = &(flags)->options.ca_file}, \
    {"insecure", 'k', NULL, "do not verify certificates", .on = &(flags)->options.insecure}, \
    {"silent", 's', NULL, "print no progress, warnings or errors", .on = &(flags)->silent}
/* clang-format on */

/* These exit with EXIT_MISTAKE after naming one. */

void pacing_add_limit(void *flags, const char *text);

/* Checks the flags, and sets `options.attempts` and the rest of `terms`. */
void pacing_finish(struct pacing_flags *flags);

unsigned pacing_number(const char *flag, const char *text, unsigned least, unsigned most);

/* Seconds, as curl takes them, or a duration with a unit. */
uint64_t pacing_milliseconds(const char *flag, const char *text);
