#include "base/json_reader.h"
#include "gateway/decisions.h"
#include "gateway/worker.h"
#include "policy/account.h"
#include "policy/answer.h"
#include "policy/global_limits.h"

static void reply_problem(struct transaction *txn, unsigned status, const char *detail)
{
    exchange_reply_problem(
        transaction_exchange(txn), status,
        status == 503 ? SPAN(ANY_ORIGIN_FIELD "Retry-After: 1\r\n") : SPAN(ANY_ORIGIN_FIELD), detail);
}

/* Decodes a name of the body into `*text`, after what it holds. False without memory. */
static bool add_name(struct span *text, char *storage, struct span written, struct buf *scratch)
{
    buf_clear(scratch);
    const char *end = put_span(storage + text->len, json_unescape(written, scratch));
    *text = (struct span){storage, (size_t)(end - storage)};
    return !scratch->failed;
}

static bool plan_question(struct decisions_transaction *asking, const struct question *question)
{
    struct buf *scratch = asking->txn.worker->scratch;
    struct span subject = SPAN(SUBJECT_PREFIX), account = {0};
    put_span(asking->subject, subject);
    if (!add_name(&subject, asking->subject, question->subject, scratch) ||
        !add_name(&account, asking->account, question->account, scratch))
        return false;
    return decision_for_subject(&asking->txn.decision, question->tier, subject, account, question->cost,
                                asking->txn.now);
}

static void ask_the_rest(struct decisions_transaction *asking);

static void ask_again(struct transaction *txn)
{
    ask_the_rest(decisions_transaction_of(txn));
}

/* A batch that is also about others is never kept waiting. */
static bool is_about_one_subject(const struct decisions_transaction *asking)
{
    const struct question *questions = (const void *)asking->questions.ptr;
    for (size_t at = 1; at < asking->questions.len / sizeof *questions; at++)
        if (!span_equal(questions[at].subject, questions->subject))
            return false;
    return true;
}

/* False if the answer is deferred, or if the store could not decide, which ends the request. */
static bool take_verdict(struct decisions_transaction *asking)
{
    struct transaction *txn = &asking->txn;
    const struct budget_query *query = &txn->decision.query;
    const struct weir_verdict *verdict = &query->verdict;
    if (txn->decision.plan.has_global)
        global_limits_note_verdict(&txn->decision, txn->now);
    if (verdict->allowed)
        transaction_note_admitted(txn);
    else if (asking->answered == 0 && is_about_one_subject(asking) && transaction_defer(txn, ask_again))
        return false;
    /* Failing a batch for one subject would lose the verdicts that have been charged already. */
    if (query->unavailable && !query->is_postponed) {
        reply_problem(txn, 503, unavailable_detail(txn->decision.config));
        return false;
    }
    if (asking->answered++ > 0)
        buf_add_char(&asking->answers, ',');
    txn->shown = answer_shown(&txn->decision.plan);
    question_put_verdict(&asking->answers, &txn->decision.plan, txn->shown, verdict, query->decided_at);
    txn->outcome = verdict->allowed ? USAGE_ADMITTED : USAGE_REFUSED;
    if (txn->decision.cost > 0)
        transaction_report(txn, verdict->allowed ? 200 : 429);
    decision_free_slots(&txn->decision, txn->now);
    return true;
}

static void answer_suspended(struct decisions_transaction *asking)
{
    struct transaction *txn = &asking->txn;
    if (asking->answered++ > 0)
        buf_add_char(&asking->answers, ',');
    buf_add(&asking->answers, SPAN(VERDICT_SUSPENDED));
    plan_clear(&txn->decision.plan);
    txn->decision.has_verdict = false;
    txn->shown = -1;
    txn->outcome = USAGE_REJECTED;
    if (txn->decision.cost > 0)
        transaction_report(txn, 403);
}

static void verdict_came(struct transaction *txn);

static void ask_the_rest(struct decisions_transaction *asking)
{
    struct transaction *txn = &asking->txn;
    const struct question *questions = (const void *)asking->questions.ptr;
    const struct principal *principal = txn->decision.caller.principals;
    bool has_memory = !asking->questions.failed;
    while (has_memory && asking->answered < asking->questions.len / sizeof *questions) {
        has_memory = plan_question(asking, &questions[asking->answered]);
        if (txn->refusal_counted && asking->answered == 0)
            plan_retry(&txn->decision.plan);
        if (has_memory && txn->decision.plan.has_global)
            global_limits_set_spare(&txn->decision, txn->now);
        if (principal_is_suspended(principal) && has_memory)
            answer_suspended(asking);
        else if (has_memory && (!transaction_charge(txn, verdict_came) || !take_verdict(asking)))
            return;
    }
    buf_add(&asking->answers, asking->is_batch ? SPAN("]\n") : SPAN("\n"));
    if (!has_memory || asking->answers.failed)
        reply_problem(txn, problem_status(PROBLEM_OVERLOADED), problem_detail(PROBLEM_OVERLOADED));
    else
        exchange_reply(transaction_exchange(txn),
                       !asking->is_batch && principal_is_suspended(principal) ? 403 : 200,
                       SPAN("Content-Type: application/json\r\n"), buf_span(&asking->answers));
}

static void verdict_came(struct transaction *txn)
{
    if (take_verdict(decisions_transaction_of(txn)))
        ask_the_rest(decisions_transaction_of(txn));
}

static struct buf borrow(struct buf *spare)
{
    struct buf borrowed = *spare;
    *spare = (struct buf){0};
    buf_clear(&borrowed);
    return borrowed;
}

static void give_back(struct buf *spare, struct buf *borrowed)
{
    if (spare->ptr)
        buf_fini(borrowed);
    else
        *spare = *borrowed;
}

static void body_gathered(struct exchange *exchange, struct span body, bool whole)
{
    struct transaction *txn = transaction_of(exchange);
    struct decisions_transaction *asking = decisions_transaction_of(txn);
    struct error error;
    if (!whole) {
        reply_problem(txn, 413, "The body may be at most 256 KiB. Send fewer questions at once.");
        return;
    }
    asking->questions = borrow(&txn->worker->spare[0]);
    asking->answers = borrow(&txn->worker->spare[1]);
    asking->answered = 0;
    struct buf *scratch = txn->worker->scratch;
    buf_clear(scratch);
    if (!questions_parse(&asking->questions, &asking->is_batch, body, txn->decision.config, scratch,
                         &error)) {
        if (scratch->failed)
            reply_problem(txn, problem_status(PROBLEM_OVERLOADED), problem_detail(PROBLEM_OVERLOADED));
        else
            reply_problem(txn, 400, error.text);
        return;
    }
    if (asking->is_batch)
        buf_add_char(&asking->answers, '[');
    transaction_read_clock(txn);
    ask_the_rest(asking);
}

void decide_serve(struct decisions_transaction *asking)
{
    exchange_gather(transaction_exchange(&asking->txn), QUESTIONS_MAX_BODY, body_gathered);
}

void decide_finish(struct decisions_transaction *asking)
{
    give_back(&asking->txn.worker->spare[0], &asking->questions);
    give_back(&asking->txn.worker->spare[1], &asking->answers);
}
