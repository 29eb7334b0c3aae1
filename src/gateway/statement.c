/* Says what a finished request adds to its caller's statement. */
#include "base/clock.h"
#include "gateway/transaction.h"
#include "keys/keyring.h"
#include "policy/settle.h"
#include "statements/cycle.h"

/* An idempotent repeat, or a request that found no upstream, may spend a budget but is not billed. */
static bool was_served(struct transaction *txn)
{
    const struct decision *decision = &txn->decision;
    return txn->outcome == USAGE_ADMITTED && (!decision->forwards || transaction_exchange(txn)->sent) &&
           !decision_was_refunded(decision);
}

static void describe_tokens(struct usage_amounts *amounts, const struct metering *metering)
{
    amounts->input_tokens = metering->tokens.input;
    amounts->cached_tokens = metering->tokens.cached_input;
    amounts->output_tokens = metering->tokens.output;
    amounts->money = metering_cost(metering, UNIT_MONEY);
}

/* The day is the one on which the budgets were charged, however long the answer took. */
void describe_statement(struct usage_event *event, struct transaction *txn)
{
    const struct decision *decision = &txn->decision;
    struct usage_statement *statement = &event->statement;
    const uint64_t wall_ns =
        decision_has_budgets(decision) ? decision->query.decided_at.wall_ns : event->wall_ns;
    const struct key_attrs *account = decision->caller.principals->account_record;
    statement->day = account ? cycle_day(account->changed,
                                         account->zone ? account->zone : decision->config->time_zone, wall_ns)
                             : day_in_zone(decision->config->time_zone, wall_ns);
    statement->account = decision->caller.principals->account;
    statement->is_served = !decision->preflight && was_served(txn);
    statement->is_refused = !decision->preflight && txn->outcome == USAGE_REFUSED;
    if (!decision->is_metered)
        return;
    const struct metering *metering = &decision->metering;
    statement->model = prompt_model(&metering->prompt);
    statement->model_is_priced = metering->price && span_equal(metering->price->model, statement->model);
    /* A request that a proxy only asked about is never settled, so its reservation stands. */
    if (statement->is_served)
        describe_tokens(&statement->amounts, metering);
}
