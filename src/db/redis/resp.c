#include "db/redis/resp.h"

static void add_header(struct buf *out, char type, size_t number)
{
    buf_add_char(out, type);
    buf_add_u64(out, number);
    buf_add(out, SPAN("\r\n"));
}

void resp_add_count(struct buf *out, size_t count)
{
    add_header(out, '*', count);
}

void resp_add_arg(struct buf *out, struct span arg)
{
    add_header(out, '$', arg.len);
    buf_add(out, arg);
    buf_add(out, SPAN("\r\n"));
}

void resp_add_texts(struct buf *out, const char *const *texts)
{
    size_t count = 0;
    while (texts[count])
        count++;
    resp_add_count(out, count);
    for (; *texts; texts++)
        resp_add_arg(out, span_of(*texts));
}

const char *resp_error(redisReply *reply)
{
    if (reply->type != REDIS_REPLY_ERROR)
        return NULL;
    for (char *at = reply->str; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    return reply->str;
}
