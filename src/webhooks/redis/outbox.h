/* The outbox in a shared store, version 1. Its keys share a slot, and have the version in their names:
 *
 *     PREFIX:{webhooks}:1:events    a hash of id and "STORED_MS TRIES BODY"
 *     PREFIX:{webhooks}:1:due       those ids, by the time of their next try
 *     PREFIX:{webhooks}:1:ids       every id, by the time until which it is kept */
#pragma once

#include "db/redis/keyspace.h"
#include "webhooks/outbox.h"

struct redis_outbox {
    struct outbox base;
    struct redis_keyspace *keyspace;
};

void redis_outbox_init(struct redis_outbox *outbox, struct redis_keyspace *keyspace);
