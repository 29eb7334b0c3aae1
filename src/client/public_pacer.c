/* The public face of the pacer, for programs with their own HTTP stack. */
#include <weir/client.h>

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/pacer.h"

enum { MOST_HEADERS = 256 };

static_assert(sizeof(struct ticket) <= sizeof(struct weir_ticket), "the public ticket holds the private one");

struct weir_pacer {
    struct pacer pacer;
    struct terms terms;
};

struct weir_pacer *weir_pacer_new(const char *rate, char error[WEIR_ERROR_SIZE])
{
    struct error why = {"out of memory"};
    struct weir_pacer *pacer = calloc(1, sizeof *pacer);
    if (pacer && (!rate || rate_cap_parse_rate(rate, &pacer->terms.rate, &why)))
        return pacer;
    free(pacer);
    if (error)
        snprintf(error, WEIR_ERROR_SIZE, "%s", why.text);
    return NULL;
}

void weir_pacer_free(struct weir_pacer *pacer)
{
    free(pacer);
}

uint64_t weir_pacer_acquire(struct weir_pacer *pacer, const char *method, const char *path, uint64_t now_ns,
                            struct weir_ticket *ticket)
{
    struct ticket inner = {.demand.route = route_key_of(span_of(method), span_of(path), SPAN(""))};
    const struct delay delay =
        pacer_acquire(&pacer->pacer, &inner, &(struct ask){.terms = &pacer->terms}, now_ns);
    memcpy(ticket, &inner, sizeof inner);
    return delay.ns;
}

struct weir_allowance weir_pacer_observe(struct weir_pacer *pacer, const struct weir_ticket *ticket,
                                         int status, const struct weir_header *headers, size_t header_count,
                                         uint64_t now_ns, uint64_t unix_ns)
{
    struct http_field fields[MOST_HEADERS];
    struct http_head head = {fields, .status = (uint16_t)status};
    for (size_t i = 0; i < MIN(header_count, MOST_HEADERS); i++)
        http_add_field(&head, span_of(headers[i].name), span_trim(span_of(headers[i].value)));
    struct ticket inner;
    struct attempt_result result;
    memcpy(&inner, ticket, sizeof inner);
    attempt_read(&result, &head, (struct span){0}, unix_ns);
    pacer_observe(&pacer->pacer, &inner, &(struct route_label){""}, &result, now_ns);
    return quota_headers_allowance(&result.quotas);
}
