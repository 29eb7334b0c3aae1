/* The statements in a shared store. */
#pragma once

#include "db/redis/keyspace.h"
#include "statements/store.h"

struct redis_statements {
    struct statement_store base;
    struct redis_keyspace *keyspace;
};

void redis_statements_init(struct redis_statements *store, struct redis_keyspace *keyspace);

typedef void statement_writer_visitor(void *context, uint64_t writer, uint64_t last_batch);

bool redis_statements_each_writer(struct redis_keyspace *keyspace, statement_writer_visitor *visit,
                                  void *context, struct error *error);
