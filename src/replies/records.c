#include "replies/records.h"

#include <assert.h>
#include <uv.h>

#include "base/log.h"

void record_submit(struct record_client *client, struct record_query *query, enum record_step step)
{
    assert(step <= RECORD_CONCLUDE && !query->in_step);
    assert(query->holds_claim == (step == RECORD_CONCLUDE));
    if (!query->holds_claim)
        client->unfinished++;
    query->client = client;
    query->step = step;
    query->in_step = true;
    client->submit(query);
}

static void close_if_idle(struct record_client *client)
{
    if (client->closing && !client->unfinished && !uv_is_closing(client->handle))
        uv_close(client->handle, client->closed);
}

void record_client_close(struct record_client *client)
{
    client->closing = true;
    close_if_idle(client);
}

void record_answer(struct record_query *query)
{
    struct record_client *client = query->client;
    const bool holds_claim = query->step == RECORD_CLAIM && query->result == RECORD_OK;
    assert(query->in_step && client->unfinished > 0);
    query->in_step = false;
    query->holds_claim = holds_claim;
    query->answered(query); /* which may free it, or submit it again */
    if (!holds_claim)
        client->unfinished--;
    close_if_idle(client);
}

void record_store_report(struct record_store *store, const char *failure, bool wrote)
{
    if (failure && !atomic_exchange(&store->failing, true))
        log_error("requests with an Idempotency-Key get 503 while they cannot be recorded: %s", failure);
    if (!failure && wrote && store->failing && atomic_exchange(&store->failing, false))
        log_info("idempotent requests can be recorded again");
}
