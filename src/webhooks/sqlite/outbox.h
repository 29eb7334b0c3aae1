/* The outbox in webhooks.db, which is made when a webhook is first configured. */
#pragma once

#include "webhooks/outbox.h"

struct outbox *sqlite_outbox_new(const char *data_dir, struct error *error);

/* Accepts NULL. */
void sqlite_outbox_free(struct outbox *outbox);
