/* /metrics: usage's counters, and the state of the rest of the gateway. */
#include "usage/metrics.h"
#include "admin/state.h"
#include "admin/waiting.h"
#include "audit/trail.h"
#include "bans/follower.h"
#include "base/clock.h"
#include "budgets/budgets.h"
#include "jwt/source.h"
#include "keys/keyring.h"
#include "limiter/table.h"
#include "replies/records.h"
#include "statements/flusher.h"
#include "store/store.h"
#include "usage/report.h"
#include "webhooks/notifier.h"

static void write_shares(const struct shares_stats *shares, struct buf *out)
{
#define RESOURCE_LABEL(name, label, setting) label,
    static const char *const labels[] = {RESOURCES(RESOURCE_LABEL)};
    const struct {
        const char *name, *help, *type;
        const uint64_t *values;
    } all[] = {
        {"resource_used", "Sockets, client connections and bytes of buffers in use.", "gauge", shares->used},
        {"resource_cap", "The most of each that may be used.", "gauge", shares->cap},
        {"idle_gave_way_total", "Idle connections closed to make room.", "counter", shares->idle_gave_way},
        {"busy_gave_way_total", "Requests refused or broken off to make room.", "counter",
         shares->busy_gave_way},
    };
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        buf_printf(out, "# HELP weir_%s %s\n# TYPE weir_%s %s\n", all[i].name, all[i].help, all[i].name,
                   all[i].type);
        for (size_t resource = 0; resource < RESOURCE_COUNT; resource++)
            buf_printf(out, "weir_%s{resource=\"%s\"} %llu\n", all[i].name, labels[resource],
                       (unsigned long long)all[i].values[resource]);
    }
    metrics_write_one(out, "waiting_bodies", "Requests that wait for room in the buffers.",
                      shares->waiting_bodies);
}

static uint64_t count_manual_bans(struct ban_follower *follower)
{
    struct ban_set *set = ban_follower_hold(follower);
    const uint64_t now_ms = clock_wall_ns() / NS_PER_MS;
    uint64_t count = 0;
    for (size_t i = 0; set && i < set->count; i++)
        count += set->bans[i].until_ms > now_ms;
    ban_set_release(set);
    return count;
}

static void write_state(const struct admin *admin, struct buf *out)
{
    const struct admin_host *host = &admin->host;
    const struct admin_host_stats server = host->stats(host->context);
    const struct budgets_stats budgets = host->store->budgets->ops->stats(host->store->budgets);
    const struct {
        const char *name, *help;
        uint64_t value;
    } all[] = {
        {"start_time_seconds", "When the gateway started, in Unix time.", admin->started_ns / NS_PER_S},
        {"connections", "Open connections from clients.", server.shares.used[RESOURCE_CONNECTIONS]},
        {"deferred_refusals", "Refusals of floods that wait for other callers' work.", server.deferred},
        {"deferrals_total", "Refusals of floods that have had to wait.", server.deferrals},
        {"keys", "Issued keys, revoked ones included.", keyring_count(host->keyring)},
        {"account_records", "Accounts that have a record.", keyring_count_records(host->keyring)},
        {"budget_subjects", "Subjects that have a budget in memory.", budgets.table.subjects},
        {"budget_memory_bytes", "Memory that budgets use.", budgets.table.memory},
        {"budget_overflows_total", "Charges that found no room for a new budget.", budgets.table.overflows},
        {"budget_unverified_bytes", "What callers with no key or token have of the room for budgets.",
         host->store->budgets->limiter->occupancy.unverified},
        {"idempotency_bytes", "What idempotency records count for against max_total.",
         host->store->records->stored_bytes},
        {"idempotency_unverified_bytes", "What callers with no key or token have of that.",
         host->store->records->unverified_bytes},
        {"bans_total", "Bans that limits have begun.", budgets.table.bans},
        {"manual_bans", "Bans made by hand that are in force.", count_manual_bans(host->bans)},
        {"store_failing", "1 while the disk or the shared store is not taking budgets.", budgets.failing},
        {"store_failures_total", "Saves of budgets, or round trips to the store, that failed.",
         budgets.failures},
        {"statement_failed_saves_total", "Attempts to store statements that failed.",
         flusher_failures(host->flusher)},
        {"audit_failures_total", "Writes to the audit trail that failed.", host->store->trail->failures},
        {"reloads_total", "Reloads of the configuration that took effect.", server.reloads},
        {"failed_reloads_total", "Reloads that left the old configuration in force.", server.failed_reloads},
        {"log_lines_dropped_total", "Lines lost to a slow or full log.", server.log_lines_dropped},
    };
    for (size_t i = 0; i < COUNT_OF(all); i++)
        metrics_write_one(out, all[i].name, all[i].help, all[i].value);
#define WRITE_OUTCOME(name, metric, help) metrics_write_one(out, metric, help, server.idempotent[name]);
    IDEMPOTENT_OUTCOMES(WRITE_OUTCOME)
#define WRITE_JWT_COUNTER(name, metric, help) metrics_write_one(out, metric, help, server.jwt[name]);
    JWT_COUNTERS(WRITE_JWT_COUNTER)
#define WRITE_WEBHOOK_COUNTER(name, metric, help)                                                            \
    metrics_write_one(out, metric, help, host->webhook_stats->name);
    WEBHOOK_COUNTERS(WRITE_WEBHOOK_COUNTER)
    write_shares(&server.shares, out);
    buf_add(out, SPAN("# HELP weir_build_info Always 1; the label has the version.\n"
                      "# TYPE weir_build_info gauge\n"
                      "weir_build_info{version=\"" WEIR_VERSION "\"} 1\n"));
}

void metrics_serve(struct admin *admin, const struct config *config, struct exchange *exchange)
{
    struct buf *out = exchange_scratch(exchange);
    usage_metrics(admin->host.usage, &config->all_limits, out);
    write_state(admin, out);
    waiting_write_metrics(&admin->host, out);
    if (out->failed)
        exchange_abort(exchange);
    else
        exchange_reply(
            exchange, 200,
            SPAN("Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nCache-Control: no-store\r\n"),
            buf_span(out));
}
