#include "admin/holder.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "admin/assets.h"
#include "admin/operations.h"
#include "admin/state.h"
#include "base/clock.h"
#include "weir/limiter.h"

/* A report spends no budget and takes real work, so it has limits of its own. */
enum { PER_MINUTE, AT_ONCE, LIMIT_COUNT };

static const struct weir_limit LIMITS[LIMIT_COUNT] = {
    [PER_MINUTE] = {"reports", WEIR_SLIDING_WINDOW, .count = 600, .period_ns = 60 * WEIR_SECOND},
    [AT_ONCE] = {"under way", WEIR_CONCURRENT, .count = 8},
};

enum { REQUESTS_MOST = 256, RUNNING_MOST = 2, BUDGET_BYTES = 16 << 20 };

struct holders {
    struct weir_limiter *limiter;
    const struct weir_rule *rules[LIMIT_COUNT];
    atomic_uint requests;
    sem_t turns; /* so that reports cannot take every processor from the workers */
};

struct holders *holders_new(void)
{
    struct holders *holders = calloc(1, sizeof *holders);
    if (!holders)
        return NULL;
    sem_init(&holders->turns, 0, RUNNING_MOST);
    holders->limiter = weir_limiter_new(&(struct weir_options){.memory = BUDGET_BYTES});
    for (size_t i = 0; i < LIMIT_COUNT; i++) {
        if (!holders->limiter || !(holders->rules[i] = weir_rule(holders->limiter, &LIMITS[i]))) {
            holders_free(holders);
            return NULL;
        }
    }
    return holders;
}

void holders_free(struct holders *holders)
{
    if (!holders)
        return;
    weir_limiter_free(holders->limiter);
    sem_destroy(&holders->turns);
    free(holders);
}

bool holder_serve_page(struct exchange *exchange)
{
    const struct span path = span_skip(exchange->request.path, strlen(HOLDER_PREFIX));
    if (!path.len)
        exchange_reply(exchange, 308, SPAN("Location: " HOLDER_PREFIX "/\r\n"), (struct span){0});
    else if (span_equal(path, SPAN("/")) || span_equal(path, SPAN("/index.html")))
        pages_serve(exchange, SPAN("/holder.html"));
    else if (asset_find(path))
        pages_serve(exchange, path);
    else
        return false;
    return true;
}

static void refuse(struct exchange *exchange, unsigned status, struct span fields, uint64_t wait_s,
                   const char *detail)
{
    struct buf all = {0};
    buf_add(&all, fields);
    buf_printf(&all, "Retry-After: %u\r\n", (unsigned)wait_s);
    exchange_reply_problem(exchange, status, all.failed ? fields : buf_span(&all), detail);
    buf_fini(&all);
}

struct holder_request {
    struct api_request request;
    operation *report;
    struct holders *holders;
    struct weir_charge charges[LIMIT_COUNT];
};

static json_t *report_in_turn(struct api_request *request)
{
    const struct holder_request *holder = CONTAINER_OF(request, struct holder_request, request);
    sem_t *turns = &holder->holders->turns;
    while (sem_wait(turns) != 0)
        continue; /* a signal came */
    json_t *json = holder->report(request);
    sem_post(turns);
    return json;
}

static void forget_request(struct holders *holders, struct holder_request *holder)
{
    atomic_fetch_sub(&holders->requests, 1);
    free(holder);
}

static void end_request(struct api_request *request)
{
    struct holder_request *holder = CONTAINER_OF(request, struct holder_request, request);
    weir_settle(holder->holders->limiter, &holder->charges[AT_ONCE], 0, weir_now());
    forget_request(holder->holders, holder);
}

static struct weir_verdict charge(struct holder_request *holder, const struct principal *principal)
{
    struct weir_limiter *limiter = holder->holders->limiter;
    const uint64_t subject = weir_subject(limiter, principal->subject.ptr, principal->subject.len);
    for (size_t i = 0; i < LIMIT_COUNT; i++)
        holder->charges[i] =
            (struct weir_charge){holder->holders->rules[i], subject, .cost = 1,
                                 .flags = principal_is_verified(principal) ? WEIR_RESERVED : 0};
    return weir_decide(limiter, holder->charges, LIMIT_COUNT, weir_now());
}

void holder_serve_usage(struct admin *admin, struct exchange *exchange, const struct policy *policy,
                        const struct principal *principal, struct span fields)
{
    struct holders *holders = admin->holders;
    struct holder_request *holder =
        atomic_fetch_add(&holders->requests, 1) < REQUESTS_MOST ? malloc(sizeof *holder) : NULL;
    if (!holder) {
        forget_request(holders, NULL);
        refuse(exchange, 503, fields, 1, "Too many usage reports are under way. Try again shortly.");
        return;
    }
    *holder = (struct holder_request){.request = {.host = &admin->host,
                                                  .policy = policy,
                                                  .holder = principal,
                                                  .inputs = {.parameters = RANGE_PARAMETERS},
                                                  .operation = report_in_turn,
                                                  .done = end_request},
                                      .holders = holders};
    holder->report = api_own_usage;
    if (span_equal(exchange->request.path, SPAN(HOLDER_STATEMENT_PATH))) {
        holder->report = api_own_statement;
        holder->request.inputs.parameters = STATEMENT_PARAMETERS;
    }
    const struct weir_verdict verdict = charge(holder, principal);
    if (verdict.allowed) {
        api_request_start(&holder->request, exchange, fields);
        return;
    }
    forget_request(holders, holder);
    refuse(exchange, 429, fields, MAX(divide_up(verdict.retry_ns, NS_PER_S), 1),
           "Usage can be read 600 times a minute, and 8 times at once. Ask less often.");
}
