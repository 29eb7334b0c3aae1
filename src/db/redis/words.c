#include "db/redis/words.h"

void redis_words_fini(struct redis_words *words)
{
    buf_fini(&words->bytes);
    buf_fini(&words->spans);
    *words = (struct redis_words){0};
}

void redis_words_clear(struct redis_words *words)
{
    buf_clear(&words->bytes);
    buf_clear(&words->spans);
    words->ended_at = words->count = words->key_count = 0;
}

void redis_words_end(struct redis_words *words)
{
    const struct span word = {NULL, words->bytes.len - words->ended_at};
    buf_add(&words->spans, (struct span){(const char *)&word, sizeof word});
    words->ended_at = words->bytes.len;
    words->count++;
}

void redis_words_add(struct redis_words *words, struct span word)
{
    buf_add(&words->bytes, word);
    redis_words_end(words);
}

void redis_words_add_u64(struct redis_words *words, uint64_t number)
{
    buf_add_u64(&words->bytes, number);
    redis_words_end(words);
}

void redis_words_add_key(struct redis_words *words, const char *prefix, const char *name)
{
    buf_add(&words->bytes, span_of(prefix));
    buf_add_char(&words->bytes, ':');
    redis_words_add(words, span_of(name));
    words->key_count++;
}

bool redis_words_call(struct redis_words *words, const char *script, struct redis_call *call)
{
    if (words->bytes.failed || words->spans.failed)
        return false;
    struct span *spans = (struct span *)(void *)words->spans.ptr;
    const char *at = words->bytes.ptr;
    for (size_t i = 0; i < words->count; at += spans[i++].len)
        spans[i].ptr = at;
    *call = (struct redis_call){script, spans, words->key_count, words->count};
    return true;
}
