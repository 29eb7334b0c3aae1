#include "audit/redis/trail.h"

extern const char audit_add_lua[], audit_finish_lua[], audit_claim_lua[], audit_read_lua[],
    audit_restore_lua[];

static struct redis_keyspace *keyspace_of(struct trail *trail)
{
    return CONTAINER_OF(trail, struct redis_trail, base)->keyspace;
}

static struct redis_args args_with(struct trail *trail, uint64_t first)
{
    struct redis_args args = {0};
    redis_args_add_key(&args, keyspace_of(trail)->prefix, "{audit}:1:entries");
    redis_args_add_key(&args, keyspace_of(trail)->prefix, "{audit}:1:unlogged");
    redis_args_add_u64(&args, first);
    return args;
}

static bool add(struct trail *trail, struct trail_row *row, struct error *error)
{
    struct redis_args args = args_with(trail, row->id);
    redis_args_add(&args, row->text);
    uint64_t id;
    if (!redis_keyspace_run_u64(keyspace_of(trail), audit_add_lua, &args, &id, error))
        return false;
    row->id = id;
    return true;
}

static bool finish(struct trail *trail, struct trail_row row, bool is_logged, struct error *error)
{
    struct redis_args args = args_with(trail, TRAIL_MOST);
    redis_args_add_u64(&args, row.id);
    redis_args_add(&args, row.text);
    redis_args_add_u64(&args, is_logged);
    return redis_keyspace_run_u64(keyspace_of(trail), audit_finish_lua, &args, &(uint64_t){0}, error);
}

static bool visit_rows(struct trail *trail, const char *script, uint64_t below_id, size_t most,
                       struct trail_visitor visitor, struct error *error)
{
    struct redis_args args = args_with(trail, below_id);
    redis_args_add_u64(&args, most);
    redisReply *reply = redis_keyspace_run(keyspace_of(trail), script, &args, error);
    if (!reply)
        return false;
    for (size_t at = 0; at < MIN(reply->elements, most); at++) {
        struct trail_row row = {.text = redis_span(redis_at(reply, at))};
        if (span_to_u64(span_cut(&row.text, ' '), &row.id))
            visitor.visit(visitor.context, row);
    }
    freeReplyObject(reply);
    return true;
}

static bool claim(struct trail *trail, uint64_t abandoned_id, struct trail_visitor visitor,
                  struct error *error)
{
    return visit_rows(trail, audit_claim_lua, abandoned_id, TRAIL_PAGE, visitor, error);
}

static bool read_rows(struct trail *trail, uint64_t before_id, size_t most, struct trail_visitor visitor,
                      struct error *error)
{
    return visit_rows(trail, audit_read_lua, before_id, most, visitor, error);
}

static bool restore(struct trail *trail, const struct trail_row *rows, size_t count, uint64_t *added,
                    struct error *error)
{
    struct redis_args args = args_with(trail, TRAIL_MOST);
    for (size_t i = 0; i < count; i++) {
        redis_args_add_u64(&args, rows[i].id);
        redis_args_add(&args, rows[i].text);
    }
    uint64_t answer = 0;
    const bool ran = redis_keyspace_run_u64(keyspace_of(trail), audit_restore_lua, &args, &answer, error);
    *added += answer;
    return ran;
}

void redis_trail_init(struct redis_trail *trail, struct redis_keyspace *keyspace)
{
    *trail = (struct redis_trail){{add, finish, claim, read_rows, restore, 0}, keyspace};
}
