#include "db/redis/keyspace.h"

#include "base/log.h"

#define FORMAT_NAME "weir "
#define FORMAT_VERSION "4"
#define RESTORING FORMAT_NAME "restoring"

extern const char db_check_format_lua[], db_value_lua[];
enum { FORMAT, MAXMEMORY, POLICY, AOF_ENABLED };

static void warn_of_losses(const redisReply *facts)
{
    const struct span policy = redis_span(redis_at(facts, POLICY));
    if (redis_u64(redis_at(facts, MAXMEMORY)) && !span_equal(policy, SPAN("noeviction")))
        log_warn("the store's maxmemory-policy is %.*s, so when it is full it drops %sspent budgets and "
                 "idempotency records; set it to noeviction",
                 SPAN_ARG(policy), span_starts(policy, SPAN("allkeys")) ? "API keys, " : "");
    if (span_equal(redis_span(redis_at(facts, AOF_ENABLED)), SPAN("0")))
        log_warn("the store keeps no append-only file, so a restart of it loses the API keys and all else "
                 "written since its last snapshot; set appendonly yes");
}

static bool format_is_ours(struct span format, struct redis_keyspace *keyspace, struct error *error)
{
    const char *prefix = keyspace->prefix;
    const struct span name = SPAN(FORMAT_NAME);
    uint64_t version;
    if (span_equal(format, SPAN(FORMAT_NAME FORMAT_VERSION)))
        return true;
    if (span_equal(format, SPAN(RESTORING)) && keyspace->restores) {
        keyspace->is_half_restored = true;
        return true;
    }
    if (span_equal(format, SPAN(RESTORING)))
        return error_set(error,
                         "a restore under the store's prefix \"%s\" has not finished; if it was interrupted, "
                         "run weir restore again",
                         prefix);
    if (span_starts(format, name) && span_to_u64(span_skip(format, name.len), &version))
        return error_set(error,
                         "the store's data under the prefix \"%s\" is in format %llu, and this Weir knows "
                         "only " FORMAT_VERSION "; upgrade Weir",
                         prefix, (unsigned long long)version);
    return error_set(error, "the store's key \"%s:format\" was not written by Weir; set another store.prefix",
                     prefix);
}

static redisReply *run(struct redis_keyspace *keyspace, const char *script, struct redis_args *args,
                       struct error *error)
{
    struct redis_eval eval;
    if (redis_args_eval(args, script, &eval))
        return redis_client_run(keyspace->client, &eval, error);
    error_format(error, "out of memory");
    return NULL;
}

enum redis_check redis_keyspace_check(struct redis_keyspace *keyspace, struct error *error)
{
    struct redis_args args = {0};
    redis_args_add_key(&args, keyspace->prefix, "format");
    redis_args_add(&args, SPAN(FORMAT_NAME FORMAT_VERSION));
    redis_args_add_u64(&args, keyspace->keeps_format);
    redisReply *facts = run(keyspace, db_check_format_lua, &args, error);
    redis_args_fini(&args);
    if (!facts)
        return REDIS_UNREACHABLE;
    const bool ours = format_is_ours(redis_span(redis_at(facts, FORMAT)), keyspace, error);
    if (ours && !atomic_exchange(&keyspace->checked, true) && keyspace->warns)
        warn_of_losses(facts);
    freeReplyObject(facts);
    return ours ? REDIS_OURS : REDIS_NOT_OURS;
}

redisReply *redis_keyspace_run(struct redis_keyspace *keyspace, const char *script, struct redis_args *args,
                               struct error *error)
{
    const bool ours = keyspace->checked || redis_keyspace_check(keyspace, error) == REDIS_OURS;
    redisReply *reply = ours ? run(keyspace, script, args, error) : NULL;
    redis_args_fini(args);
    return reply;
}

bool redis_keyspace_run_u64(struct redis_keyspace *keyspace, const char *script, struct redis_args *args,
                            uint64_t *number, struct error *error)
{
    redisReply *reply = redis_keyspace_run(keyspace, script, args, error);
    const bool ran = reply != NULL;
    *number = redis_u64(reply);
    freeReplyObject(reply);
    return ran;
}

bool redis_keyspace_set(struct redis_keyspace *keyspace, const char *name, struct span value,
                        struct error *error)
{
    struct redis_args args = {0};
    redis_args_add_key(&args, keyspace->prefix, name);
    redis_args_add(&args, value);
    return redis_keyspace_run_u64(keyspace, db_value_lua, &args, &(uint64_t){0}, error);
}

bool redis_keyspace_get_u64(struct redis_keyspace *keyspace, const char *name, uint64_t *number,
                            struct error *error)
{
    struct redis_args args = {0};
    redis_args_add_key(&args, keyspace->prefix, name);
    return redis_keyspace_run_u64(keyspace, db_value_lua, &args, number, error);
}

bool redis_keyspace_mark_restoring(struct redis_keyspace *keyspace, bool is_restoring, struct error *error)
{
    return redis_keyspace_set(keyspace, "format",
                              is_restoring ? SPAN(RESTORING) : SPAN(FORMAT_NAME FORMAT_VERSION), error);
}
