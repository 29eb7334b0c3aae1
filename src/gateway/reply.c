#include "gateway/transaction.h"
#include "policy/answer.h"
#include "policy/llm_answer.h"

struct buf *transaction_budget_fields(struct transaction *txn)
{
    const struct decision *decision = &txn->decision;
    struct buf *fields = exchange_scratch(transaction_exchange(txn));
    if (!decision_has_budgets(decision))
        return fields;
    txn->shown = answer_shown(&decision->plan);
    answer_put_budgets(fields, decision->config, &decision->plan, txn->shown, decision->query.decided_at,
                       decision_elapsed_ns(decision, txn->now));
    return fields;
}

static void send_over_capacity(struct transaction *txn, struct buf *out)
{
    buf_add(out, SPAN(PROBLEM_FIELDS));
    const size_t fields_len = out->len;
    problem_put_typed_body(out,
                           SPAN("https://iana.org/assignments/http-problem-types#temporary-reduced-capacity"),
                           503, txn->decision.rejection.detail);
    if (out->failed)
        exchange_abort(transaction_exchange(txn));
    else
        exchange_reply(transaction_exchange(txn), 503, span_take(buf_span(out), fields_len),
                       span_skip(buf_span(out), fields_len));
}

static void send_rejection(struct transaction *txn)
{
    const unsigned status = txn->decision.rejection.status;
    struct buf *fields = transaction_budget_fields(txn);
    answer_put_cors(fields, txn->decision.config, txn->decision.request);
    if (status == 401 && txn->decision.jwt_count) /* RFC 6750 3.1: it tells a client to get a new token */
        buf_add(fields, SPAN("WWW-Authenticate: Bearer error=\"invalid_token\"\r\n"));
    else if (status == 401)
        buf_add(fields, SPAN("WWW-Authenticate: Bearer\r\n"));
    if (status == 409 || status == 503) {
        buf_add(fields, SPAN("Retry-After: "));
        buf_add_u64(fields, MAX(txn->decision.rejection.retry_after_s, 1));
        buf_add(fields, SPAN("\r\n"));
    }
    if (fields->failed)
        exchange_abort(transaction_exchange(txn));
    else if (txn->decision.rejection.is_over_capacity)
        send_over_capacity(txn, fields);
    else
        exchange_reply_problem(transaction_exchange(txn), status, buf_span(fields),
                               txn->decision.rejection.detail);
}

/* Before the caller is known, the budgets would be its address's. */
static void read_budgets_and_reject(struct transaction *txn)
{
    if (!txn->decision.has_verdict && (txn->decision.knows_caller || txn->decision.preflight)) {
        transaction_read_clock(txn);
        decision_plan_read_only(&txn->decision);
        if (!transaction_charge(txn, send_rejection))
            return;
    }
    send_rejection(txn);
}

void transaction_reject(struct transaction *txn, unsigned status, const char *detail)
{
    decision_reject(&txn->decision, status, detail);
    if (status != 503 || !transaction_defer(txn, read_budgets_and_reject))
        read_budgets_and_reject(txn);
}

void transaction_fail(struct transaction *txn, enum problem problem)
{
    transaction_reject(txn, problem_status(problem), problem_detail(problem));
}

bool transaction_restate_error(struct exchange *exchange, unsigned status, struct span *fields,
                               struct span *body)
{
    const struct transaction *txn = transaction_of(exchange);
    struct buf *out = txn->decision.scratch;
    if (!txn->decision.settings.llm)
        return true;
    llm_answer_put_error(out, &txn->decision, status, *fields, *body);
    llm_answer_put_budgets(&out[0], &txn->decision, NULL, txn->now);
    *fields = buf_span(&out[0]);
    *body = buf_span(&out[1]);
    return !out[0].failed && !out[1].failed;
}

const char *unavailable_detail(const struct config *config)
{
    if (config->store.kind == STORE_EMBEDDED)
        return problem_detail(PROBLEM_OVERLOADED);
    return "The store that holds the budgets is not answering. Try again shortly.";
}

void transaction_refuse(struct transaction *txn)
{
    if (txn->decision.query.unavailable) {
        transaction_reject(txn, 503, unavailable_detail(txn->decision.config));
        return;
    }
    const uint64_t retry_after_s = answer_retry_after_s(txn->decision.query.verdict.retry_ns);
    txn->outcome = USAGE_REFUSED;
    struct buf *out = transaction_budget_fields(txn);
    answer_put_cors(out, txn->decision.config, txn->decision.request);
    answer_put_refusal_fields(out, retry_after_s);
    const size_t fields_len = out->len;
    answer_put_refusal_body(out, txn->decision.config, &txn->decision.plan, txn->shown, retry_after_s);
    if (out->failed)
        exchange_abort(transaction_exchange(txn));
    else
        exchange_reply(transaction_exchange(txn), 429, span_take(buf_span(out), fields_len),
                       span_skip(buf_span(out), fields_len));
}
