#include "webhooks/redis/outbox.h"

extern const char webhooks_add_lua[], webhooks_claim_lua[], webhooks_each_lua[], webhooks_release_lua[],
    webhooks_restore_lua[];

static struct redis_keyspace *keyspace_of(struct outbox *outbox)
{
    return CONTAINER_OF(outbox, struct redis_outbox, base)->keyspace;
}

static struct redis_args args_for(struct outbox *outbox)
{
    struct redis_args args = {0};
    redis_args_add_key(&args, keyspace_of(outbox)->prefix, "{webhooks}:1:events");
    redis_args_add_key(&args, keyspace_of(outbox)->prefix, "{webhooks}:1:due");
    redis_args_add_key(&args, keyspace_of(outbox)->prefix, "{webhooks}:1:ids");
    return args;
}

static bool add(struct outbox *outbox, const struct list *events, size_t *taken, struct error *error)
{
    struct redis_args args = args_for(outbox);
    redis_args_add_u64(&args, OUTBOX_MOST);
    redis_args_add_u64(&args, OUTBOX_ID_KEPT_MS);
    size_t count = 0;
    for (const struct list *link = events->next; link != events && count++ < OUTBOX_BATCH;
         link = link->next) {
        const struct webhook_event *event = CONTAINER_OF(link, struct webhook_event, link);
        redis_args_add(&args, span_of(event->id));
        redis_args_add_u64(&args, event->keep_ms);
        redis_args_add(&args, (struct span){event->body, event->len});
    }
    uint64_t answer = 0;
    const bool ran = redis_keyspace_run_u64(keyspace_of(outbox), webhooks_add_lua, &args, &answer, error);
    *taken = MIN(answer, count);
    return ran;
}

static bool claim(struct outbox *outbox, size_t most, struct list *events, uint64_t *waiting,
                  struct error *error)
{
    struct redis_args args = args_for(outbox);
    redis_args_add_u64(&args, most);
    redis_args_add_u64(&args, OUTBOX_CLAIM_MS);
    redis_args_add_u64(&args, OUTBOX_LONGEST_PAUSE_MS);
    redisReply *reply = redis_keyspace_run(keyspace_of(outbox), webhooks_claim_lua, &args, error);
    if (!reply)
        return false;
    *waiting = redis_u64(redis_at(reply, 0));
    for (size_t at = 1; at <= most && at < reply->elements; at++) {
        const redisReply *row = redis_at(reply, at);
        struct webhook_event *event = event_new(redis_span(redis_at(row, 0)), redis_span(redis_at(row, 1)));
        if (!event) /* its claim will lapse */
            break;
        event->age_ms = redis_u64(redis_at(row, 2));
        event->tries = (unsigned)redis_u64(redis_at(row, 3));
        list_append(events, &event->link);
    }
    freeReplyObject(reply);
    return true;
}

static bool release(struct outbox *outbox, const char *id, uint64_t pause_ms, struct error *error)
{
    struct redis_args args = args_for(outbox);
    redis_args_add(&args, span_of(id));
    if (pause_ms != OUTBOX_DONE)
        redis_args_add_u64(&args, pause_ms);
    return redis_keyspace_run_u64(keyspace_of(outbox), webhooks_release_lua, &args, &(uint64_t){0}, error);
}

static bool each(struct outbox *outbox, outbox_visitor *visit, void *context, struct error *error)
{
    uint64_t cursor = 0;
    bool ok;
    do {
        struct redis_args args = args_for(outbox);
        redis_args_add_u64(&args, cursor);
        redisReply *reply = redis_keyspace_run(keyspace_of(outbox), webhooks_each_lua, &args, error);
        cursor = redis_u64(redis_at(reply, 0));
        ok = reply != NULL;
        for (size_t at = 1; ok && at < redis_count(reply); at++) {
            const redisReply *row = redis_at(reply, at);
            ok = visit(context,
                       &(struct outbox_entry){redis_span(redis_at(row, 0)), redis_span(redis_at(row, 1)),
                                              redis_u64(redis_at(row, 2)), redis_u64(redis_at(row, 3)),
                                              redis_u64(redis_at(row, 4))});
        }
        freeReplyObject(reply);
    } while (ok && cursor);
    return ok;
}

static bool restore(struct outbox *outbox, const struct outbox_entry *entries, size_t count, uint64_t *added,
                    struct error *error)
{
    struct redis_args args = args_for(outbox);
    for (const struct outbox_entry *entry = entries; entry < entries + count; entry++) {
        redis_args_add(&args, entry->id);
        redis_args_add(&args, entry->body);
        redis_args_add_u64(&args, entry->keep_ms);
        redis_args_add_u64(&args, entry->stored_ms);
        redis_args_add_u64(&args, entry->tries);
    }
    uint64_t answer = 0;
    const bool ran = redis_keyspace_run_u64(keyspace_of(outbox), webhooks_restore_lua, &args, &answer, error);
    *added += answer;
    return ran;
}

void redis_outbox_init(struct redis_outbox *outbox, struct redis_keyspace *keyspace)
{
    *outbox = (struct redis_outbox){{add, claim, release, each, restore}, keyspace};
}
