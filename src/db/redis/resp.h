/* Writing commands in RESP, and reading a server's errors. */
#pragma once

#include <hiredis/hiredis.h>

#include "base/buf.h"

/* A command is its number of args, and then each argument. */
void resp_add_count(struct buf *out, size_t count);
void resp_add_arg(struct buf *out, struct span arg);

#define resp_add_command(out, ...) resp_add_texts(out, (const char *const[]){__VA_ARGS__, NULL})
void resp_add_texts(struct buf *out, const char *const *texts);

/* The text of an error reply, with all but printable ASCII replaced. NULL for any other reply. */
const char *resp_error(redisReply *reply);
