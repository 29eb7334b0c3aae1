/* A response passes through a chain of filters on its way to the client. Each passes on what it is given, at
 * once or later, by calling the same function of `filter_after`. The last one sends it.
 *
 * To add a filter, give it a file and a line in FILTERS. */
#pragma once

#include "gateway/transaction.h"

/* In order, from the upstream to the client. */
#define FILTERS(X)                                                                                           \
    X(FILTER_SEAT, seat_filter)                                                                              \
    X(FILTER_PROVIDER, provider_filter)                                                                      \
    X(FILTER_SETTLE, settle_filter)                                                                          \
    X(FILTER_METER, meter_filter)                                                                            \
    X(FILTER_SAVE_REPLY, save_reply_filter)                                                                  \
    X(FILTER_HEADERS, headers_filter)

struct filter {
    /* Asked as the response begins. A filter that does not apply is left out. NULL for the last one. */
    bool (*applies)(const struct transaction *txn);

    /* As the hooks of an exchange_handler. */
    void (*head)(struct transaction *txn, const struct http_head *head);
    void (*body)(struct transaction *txn, struct span piece);
    void (*end)(struct transaction *txn, struct span trailers);
    void (*failed)(struct transaction *txn, enum problem problem);
};

#define X(id, name) id,
enum filter_id { FILTERS(X) FILTER_COUNT };
#undef X

#define X(id, name) extern const struct filter name;
FILTERS(X)
#undef X

/* The first filter of the transaction's chain that is `id` or comes after it. */
static inline const struct filter *filter_from(const struct transaction *txn, unsigned id)
{
#define X(id, name) &(name),
    static const struct filter *const ALL[] = {FILTERS(X)};
#undef X
    while (id < FILTER_COUNT - 1 && !(txn->filters & 1U << id))
        id++;
    return ALL[id];
}

static inline const struct filter *filter_after(const struct transaction *txn, enum filter_id id)
{
    return filter_from(txn, id + 1);
}

/* Makes the transaction's chain, and returns its first filter. */
static inline const struct filter *filters_choose(struct transaction *txn)
{
#define X(id, name)                                                                                          \
    if ((id) < FILTER_COUNT - 1 && (name).applies(txn))                                                      \
        txn->filters |= 1U << (id);
    FILTERS(X)
#undef X
    return filter_from(txn, 0);
}

/* Each passes on a head for the filter `id`. The first takes its fields from `lines`. The second leaves out
 * those that `drops`, which may be NULL; and if the body is `recoded`, its coding and its length. */
void filter_pass_lines(struct transaction *txn, enum filter_id id, struct http_head head, struct span lines);
void filter_pass_fields(struct transaction *txn, enum filter_id id, struct http_head head, bool recoded,
                        bool (*drops)(const struct transaction *txn, const struct http_field *field));

/* Just before the request is forwarded. */
void meter_prepare_request(struct transaction *txn);

/* The client of a transaction that is `metered` has left. */
void meter_abandoned(struct transaction *txn);

void meter_finish(struct transaction *txn);
void provider_finish(struct transaction *txn);

/* As the transaction ends, whether or not a response came. */
static inline void filters_finish(struct transaction *txn)
{
    if (txn->metered || txn->decision.is_metered)
        meter_finish(txn);
    if (txn->from_provider)
        provider_finish(txn);
}
