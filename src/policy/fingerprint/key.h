/* The value of a request's Idempotency-Key. */
#pragma once

#include "http/message.h"

enum { IDEMPOTENCY_KEY_MOST = 255 };

/* Under that name, or another spelling of it. */
static inline bool idempotency_key_present(const struct http_head *request)
{
    return request->present & (FIELD_BIT(FIELD_IDEMPOTENCY_KEY) | FIELD_BIT(FIELD_IDEMPOTENCY_KEY_RESPELLED));
}

/* Writes it to `text`. Empty if it is unfit, or if there are several. */
struct span idempotency_key_read(const struct http_head *request, char text[IDEMPOTENCY_KEY_MOST]);

/* Whether it looks drawn at random, as a UUID does, so that two callers would not both think of it. */
bool idempotency_key_is_random(struct span key);
