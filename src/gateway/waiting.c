#include "gateway/waiting.h"

#include "admin/waiting.h"
#include "gateway/transaction.h"
#include "gateway/worker.h"
#include "limiter/outcome.h"

static struct span caller_name(const struct caller *caller, char text[SUBJECT_TEXT_SIZE])
{
    const struct principal *principal = caller->principals;
    if (principal->kind == PRINCIPAL_KEY)
        return principal_name(principal);
    if (principal->kind != PRINCIPAL_ADDRESS)
        return principal->subject;
    return span_skip(address_subject(&caller->address, text), strlen("ip:"));
}

static struct span cause_of(const struct decision *decision, enum wait_reason reason)
{
    if (reason == WAITS_FOR_CAPACITY)
        return span_of(decision->settings.upstream->capacity->name);
    const struct plan *plan = &decision->plan;
    for (size_t at = 0; decision_has_budgets(decision) && at < plan->count; at++) {
        const bool queues =
            plan->rules[at]->kind == WEIR_LEAKY_BUCKET && !(plan->charges[at].flags & WEIR_SHADOW);
        if (reason == WAITS_AT_BUCKET ? queues : charge_refuses(&plan->charges[at]))
            return rule_name(plan->rules[at]);
    }
    return (struct span){0};
}

/* `offset` is that of the list's links in a transaction. */
static void count_list(struct waiting_tally *tally, enum wait_reason reason, struct list *list, size_t offset,
                       uint64_t now_ns)
{
    LIST_EACH (link, list) {
        const struct decision *decision = &((struct transaction *)(void *)((char *)link - offset))->decision;
        const struct principal *principal = decision->caller.principals;
        char text[SUBJECT_TEXT_SIZE];
        waiting_tally_add(tally,
                          &(struct waiting_request){.reason = reason,
                                                    .cause = cause_of(decision, reason),
                                                    .caller = caller_name(&decision->caller, text),
                                                    .account = principal->account,
                                                    .tier = principal->tier->name,
                                                    .age_ns = now_ns - MIN(now_ns, decision->began_ns)});
    }
}

void worker_count_waiting(struct worker *worker, void *tally)
{
    const uint64_t now_ns = weir_now().steady_ns;
    const size_t deferral = offsetof(struct transaction, deferral.link);
    count_list(tally, WAITS_FOR_CAPACITY, &worker->mailbox.waiting, offsetof(struct transaction, seat.link),
               now_ns);
    count_list(tally, WAITS_AT_BUCKET, &worker->queue.waiters, offsetof(struct transaction, waiter.link),
               now_ns);
    count_list(tally, WAITS_AS_FLOOD, &worker->flood.hurried, deferral, now_ns);
    for (size_t i = 0; i < FLOOD_WHEEL_MS; i++)
        count_list(tally, WAITS_AS_FLOOD, &worker->flood.wheel[i], deferral, now_ns);
}
