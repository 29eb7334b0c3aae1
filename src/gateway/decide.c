#include "gateway/decisions.h"
#include "gateway/worker.h"
#include "policy/json_reader.h"

static void reply_problem(struct call *call, unsigned status, const char *detail)
{
    exchange_reply_problem(
        call_exchange(call), status,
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

static bool plan_question(struct decisions_call *asking, const struct question *question)
{
    struct call *call = &asking->call;
    struct party *party = call->caller.parties;
    struct buf *scratch = call->worker->scratch;
    struct span subject = SPAN(SUBJECT_PREFIX), account = {0};
    put_span(asking->subject, subject);
    if (!add_name(&subject, asking->subject, question->subject, scratch) ||
        !add_name(&account, asking->account, question->account, scratch))
        return false;
    party_of_subject(party, question->tier, subject);
    party->account = account;
    call->cost = question->cost;
    const struct plan_input input = {.caller = &call->caller,
                                     .cost = call->cost,
                                     .reading = call->cost == 0,
                                     .key_test = {call_finds_key, call}};
    plan_clear(&call->plan);
    return plan_add_request(&call->plan, call->policy, &input, scratch) == PLAN_SOUND;
}

/* False if the store could not decide, which ends the request. */
static bool take_verdict(struct decisions_call *asking)
{
    struct call *call = &asking->call;
    const struct weir_verdict *verdict = &call->query.verdict;
    /* Failing a batch for one subject would lose the verdicts that have been charged already. */
    if (call->query.unavailable && !call->query.is_postponed) {
        reply_problem(call, 503, STORE_UNAVAILABLE);
        return false;
    }
    if (asking->answered++ > 0)
        buf_add_char(&asking->answers, ',');
    question_put_verdict(&asking->answers, &call->plan, verdict, call->query.decided_at);
    call->outcome = verdict->allowed ? USAGE_ADMITTED : USAGE_REFUSED;
    if (call->cost > 0)
        call_record(call, verdict->allowed ? 200 : 429);
    call_free_slots(call);
    return true;
}

static void verdict_came(struct call *call);

static void ask_the_rest(struct decisions_call *asking)
{
    struct call *call = &asking->call;
    const struct question *questions = (const void *)asking->questions.ptr;
    bool has_memory = !asking->questions.failed;
    while (has_memory && asking->answered < asking->questions.len / sizeof *questions) {
        has_memory = plan_question(asking, &questions[asking->answered]);
        if (has_memory && (!call_decide(call, verdict_came) || !take_verdict(asking)))
            return;
    }
    buf_add(&asking->answers, asking->is_batch ? SPAN("]\n") : SPAN("\n"));
    if (!has_memory || asking->answers.failed)
        reply_problem(call, problem_status(PROBLEM_OVERLOADED), problem_detail(PROBLEM_OVERLOADED));
    else
        exchange_reply(call_exchange(call), 200, SPAN("Content-Type: application/json\r\n"),
                       buf_span(&asking->answers));
}

static void verdict_came(struct call *call)
{
    if (take_verdict(decisions_call_of(call)))
        ask_the_rest(decisions_call_of(call));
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
    struct call *call = call_of(exchange);
    struct decisions_call *asking = decisions_call_of(call);
    struct error error;
    if (!whole) {
        reply_problem(call, 413, "The body may be at most 256 KiB. Send fewer questions at once.");
        return;
    }
    asking->questions = borrow(&call->worker->spare[0]);
    asking->answers = borrow(&call->worker->spare[1]);
    asking->answered = 0;
    struct buf *scratch = call->worker->scratch;
    buf_clear(scratch);
    if (!questions_parse(&asking->questions, &asking->is_batch, body, call->config, scratch, &error)) {
        if (scratch->failed)
            reply_problem(call, problem_status(PROBLEM_OVERLOADED), problem_detail(PROBLEM_OVERLOADED));
        else
            reply_problem(call, 400, error.text);
        return;
    }
    if (asking->is_batch)
        buf_add_char(&asking->answers, '[');
    call_read_clock(call);
    ask_the_rest(asking);
}

void decide_serve(struct decisions_call *asking)
{
    exchange_gather(call_exchange(&asking->call), QUESTIONS_MAX_BODY, body_gathered);
}

void decide_finish(struct decisions_call *asking)
{
    give_back(&asking->call.worker->spare[0], &asking->questions);
    give_back(&asking->call.worker->spare[1], &asking->answers);
}
