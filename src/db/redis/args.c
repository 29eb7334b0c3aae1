#include "db/redis/args.h"

void redis_args_fini(struct redis_args *args)
{
    buf_fini(&args->bytes);
    buf_fini(&args->spans);
    *args = (struct redis_args){0};
}

void redis_args_clear(struct redis_args *args)
{
    buf_clear(&args->bytes);
    buf_clear(&args->spans);
    args->ended_at = args->count = args->key_count = 0;
}

void redis_args_end(struct redis_args *args)
{
    const struct span arg = {NULL, args->bytes.len - args->ended_at};
    buf_add(&args->spans, (struct span){(const char *)&arg, sizeof arg});
    args->ended_at = args->bytes.len;
    args->count++;
}

void redis_args_add(struct redis_args *args, struct span arg)
{
    buf_add(&args->bytes, arg);
    redis_args_end(args);
}

void redis_args_add_u64(struct redis_args *args, uint64_t number)
{
    buf_add_u64(&args->bytes, number);
    redis_args_end(args);
}

void redis_args_add_key(struct redis_args *args, const char *prefix, const char *name)
{
    buf_add(&args->bytes, span_of(prefix));
    buf_add_char(&args->bytes, ':');
    redis_args_add(args, span_of(name));
    args->key_count++;
}

bool redis_args_eval(struct redis_args *args, const char *script, struct redis_eval *eval)
{
    if (args->bytes.failed || args->spans.failed)
        return false;
    struct span *spans = (struct span *)(void *)args->spans.ptr;
    const char *at = args->bytes.ptr;
    for (size_t i = 0; i < args->count; at += spans[i++].len)
        spans[i].ptr = at;
    *eval = (struct redis_eval){script, spans, args->key_count, args->count};
    return true;
}
