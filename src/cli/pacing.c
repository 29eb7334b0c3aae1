#include "cli/pacing.h"

#include <stdlib.h>

#include "client/header_values.h"
#include "client/rate_cap.h"
#include "http/message.h"

enum { MOST_RETRIES = 1000 };

unsigned pacing_number(const char *flag, const char *text, unsigned least, unsigned most)
{
    uint64_t number;
    if (!span_to_u64(span_of(text), &number) || number < least || number > most)
        exit(cli_fail(EXIT_MISTAKE, "%s takes a whole number from %u to %u", flag, least, most));
    return (unsigned)number;
}

uint64_t pacing_milliseconds(const char *flag, const char *text)
{
    const struct time_value when = time_value_read(span_of(text), 0, false);
    if (when.delay_ns == UNKNOWN || when.dated)
        exit(cli_fail(EXIT_MISTAKE, "%s takes seconds or a duration, such as 30, 0.5 or 5min", flag));
    return divide_up((uint64_t)when.delay_ns, NS_PER_MS);
}

void pacing_add_limit(void *flags, const char *text)
{
    struct error error;
    if (!terms_add_limit(&((struct pacing_flags *)flags)->terms, span_of(text), &error))
        exit(cli_fail(EXIT_MISTAKE, "--limit: %s", error.text));
}

void pacing_finish(struct pacing_flags *flags)
{
    struct weir_client_options *options = &flags->options;
    struct error error;
    if (flags->retry)
        options->attempts = pacing_number("--retry", flags->retry, 0, MOST_RETRIES) + 1;
    if (options->rate && !rate_cap_parse_rate(options->rate, &flags->terms.rate, &error))
        exit(cli_fail(EXIT_MISTAKE, "--rate: %s", error.text));
    if (flags->concurrency)
        flags->terms.concurrency = pacing_number("--concurrency", flags->concurrency, 1, MOST_CONCURRENCY);
    if (flags->priority && !priority_parse(span_of(flags->priority), &flags->terms.priority))
        exit(cli_fail(EXIT_MISTAKE, "--priority takes high, normal or low"));
    if (!http_is_value(span_of(options->call_site)))
        exit(cli_fail(EXIT_MISTAKE, "--call-site must not hold a line break or other control character"));
}
