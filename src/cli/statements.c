#include "cli/statements.h"

#include <stdio.h>

#include "gateway/control.h"
#include "statements/flusher.h"
#include "store/store.h"

/* Waits for running gateways to save the requests that they have finished. Only this folder's can be asked.
 */
static void wait_for_gateways(const struct config *config)
{
    struct error error;
    const enum control_result result = control_save(config->data_dir, &error);
    if (result == CONTROL_REFUSED)
        fprintf(stderr, "weir: the gateway's latest requests may be missing: %s\n", error.text);
    if (result == CONTROL_REFUSED || config->store.kind != STORE_EMBEDDED)
        nanosleep(&(struct timespec){.tv_nsec = (FLUSHER_SAVE_MS + 100) * NS_PER_MS}, NULL);
}

static bool read_statements(void *context, const struct statement_query *query, export_sink *sink,
                            void *sink_context, struct error *error)
{
    struct command_statements *statements = context;
    struct store *store = statements->store;
    /* It is still yesterday in some time zone. */
    if (!statements->has_waited && query->last_day + 1 >= day_in_zone(NULL, clock_wall_ns())) {
        wait_for_gateways(statements->source.config);
        statements->has_waited = true;
    }
    if (!store->spool || spool_apply(store->spool, 0, error))
        return statements_export(store->statements, query, sink, sink_context, error);
    struct sums waiting = {0};
    const bool ok =
        backlog_export(store->spool, store->statements, &waiting, query, sink, sink_context, error);
    sums_fini(&waiting);
    return ok;
}

const struct cycle_source *command_statements_init(struct command_statements *statements,
                                                   const struct config *config, struct store *store)
{
    *statements =
        (struct command_statements){{config, store->keys, read_statements, statements}, .store = store};
    return &statements->source;
}
