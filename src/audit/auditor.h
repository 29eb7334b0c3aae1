/* A gateway's part in the audit trail. It records changes to the configuration, and copies to the gateway's
 * log the entries that commands have made.
 *
 * data_dir/settings.digests has the settings as the trail last knew them. So a change that is made by a
 * restart, or whose entry was lost in a crash, is recorded at the next start. */
#pragma once

#include "audit/entry.h"

struct auditor;
struct config;

/* `trail` and `log` must outlast it. */
struct auditor *auditor_new(struct trail *trail, struct log *log, const char *data_dir, struct error *error);

/* Accepts NULL. */
void auditor_free(struct auditor *auditor);

/* Records which settings differ from the last call's. If none does, it makes an entry only if `even_if_same`.
 * `token_digest` stands for data_dir/admin.token, unless it is 0. It blocks. An entry that the trail cannot
 * take waits in memory. */
void auditor_record_config(struct auditor *auditor, const struct config *config, uint32_t token_digest,
                           struct audit_actor actor, bool even_if_same);

/* Has it look for new entries now. Never blocks. */
void auditor_wake(struct auditor *auditor);
