#include "policy/answer.h"

#include "base/clock.h"
#include "base/json_writer.h"
#include "http/problem.h"
#include "policy/bans.h"

#define EXPOSE_FIELD                                                                                         \
    "Access-Control-Expose-Headers: X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, "           \
    "X-RateLimit-Window, RateLimit, RateLimit-Policy, Retry-After\r\n"

/* Room for the field names and four numbers, and for what each limit adds to both IETF fields. */
enum { FIXED_ROOM = 160 + 4 * U64_DIGITS, LIMIT_ROOM = 2 * RULE_TEXT_SIZE + 2 * U64_DIGITS };

/* A budget that is hidden, or only checked like that of failed authentication, shows only when it refuses. */
static bool is_visible(const struct plan *plan, size_t index)
{
    const struct weir_charge *charge = &plan->charges[index];
    if (charge->flags & WEIR_SHADOW)
        return false;
    return charge->outcome.refused || !((charge->flags & WEIR_PEEK) || plan->rules[index]->hidden);
}

static bool is_tighter(const struct weir_outcome *a, const struct weir_outcome *b)
{
    if (a->refused != b->refused)
        return a->refused;
    if (a->refused || (a->remaining == 0 && b->remaining == 0))
        return a->wait_ns > b->wait_ns;
    return a->remaining < b->remaining || (a->remaining == b->remaining && a->reset_ns > b->reset_ns);
}

int answer_tightest(const struct plan *plan, unsigned units)
{
    int shown = -1;
    for (size_t at = 0; at < plan->count; at++) {
        const struct weir_charge *charge = &plan->charges[at];
        if ((units >> plan->rules[at]->unit & 1) && is_visible(plan, at) &&
            (charge->outcome.refused || plan->rules[at]->kind != WEIR_CONCURRENT) &&
            (shown < 0 || is_tighter(&charge->outcome, &plan->charges[shown].outcome)))
            shown = (int)at;
    }
    return shown;
}

/* A client takes the plain fields to count requests, so tokens and money show there only if they must. */
int answer_shown(const struct plan *plan)
{
    const int tightest = answer_tightest(plan, ~0U);
    if (tightest < 0 || !unit_is_metered(plan->rules[tightest]->unit) ||
        plan->charges[tightest].outcome.refused)
        return tightest;
    const int other = answer_tightest(plan, 1U << UNIT_COST | 1U << UNIT_REQUESTS);
    return other < 0 ? tightest : other;
}

/* Of two budgets under one name, only the tighter is listed; if they are alike, the first. */
static bool has_tighter_twin(const struct plan *plan, size_t index)
{
    const struct weir_outcome *outcome = &plan->charges[index].outcome;
    for (size_t at = 0; at < plan->count; at++) {
        const struct weir_outcome *twin = &plan->charges[at].outcome;
        if (at == index || !is_visible(plan, at) ||
            !span_equal(rule_name(plan->rules[at]), rule_name(plan->rules[index])))
            continue;
        if (is_tighter(twin, outcome) || (at < index && !is_tighter(outcome, twin)))
            return true;
    }
    return false;
}

static inline bool is_listed(const struct plan *plan, size_t index)
{
    return is_visible(plan, index) && !(plan->has_twins && has_tighter_twin(plan, index));
}

uint64_t answer_reset_s(const struct weir_outcome *outcome, struct weir_time decided_at)
{
    return divide_up(clock_to_system_ns(decided_at.wall_ns) + outcome->reset_ns, NS_PER_S);
}

uint64_t answer_retry_after_s(uint64_t retry_ns)
{
    /* A cost that can never fit comes only of a key's own rate being lower, which may change any day. */
    const uint64_t day_s = 86400;
    return retry_ns == WEIR_NEVER ? day_s : MAX(divide_up(retry_ns, NS_PER_S), 1);
}

static char *put_x_ratelimit(char *out, const struct plan *plan, int shown, struct weir_time decided_at)
{
    if (shown < 0)
        return out;
    const struct weir_outcome *outcome = &plan->charges[shown].outcome;
    out = put_u64(put_span(out, SPAN("X-RateLimit-Limit: ")), outcome->limit);
    out = put_u64(put_span(out, SPAN("\r\nX-RateLimit-Remaining: ")), outcome->remaining);
    out = put_u64(put_span(out, SPAN("\r\nX-RateLimit-Reset: ")), answer_reset_s(outcome, decided_at));
    out = put_u64(put_span(out, SPAN("\r\nX-RateLimit-Window: ")), plan->rules[shown]->window_s);
    return put_span(out, SPAN("\r\n"));
}

static uint64_t seconds_to_wait(const struct weir_outcome *outcome, uint64_t elapsed_ns)
{
    if (outcome->refused)
        return answer_retry_after_s(outcome->wait_ns);
    const uint64_t ns = outcome->remaining == 0 ? outcome->wait_ns : outcome->reset_ns;
    return divide_up(ns - MIN(ns, elapsed_ns), NS_PER_S);
}

static char *put_ietf(char *out, const struct plan *plan, uint64_t elapsed_ns)
{
    uint8_t listed[WEIR_MAX_CHARGES];
    size_t count = 0;
    for (size_t at = 0; at < plan->count; at++)
        if (is_listed(plan, at))
            listed[count++] = (uint8_t)at;
    if (count == 0)
        return out;
    /* Each item is followed by ", ", and the last one's is written over. */
    out = put_span(out, SPAN("RateLimit-Policy: "));
    for (size_t at = 0; at < count; at++) {
        const struct rule *rule = plan->rules[listed[at]];
        out = put_span(put_span(out, (struct span){rule->text, rule->text_len}), SPAN(", "));
    }
    out = put_span(out - 2, SPAN("\r\nRateLimit: "));
    for (size_t at = 0; at < count; at++) {
        const struct weir_outcome *outcome = &plan->charges[listed[at]].outcome;
        out = put_span(out, rule_quoted_name(plan->rules[listed[at]]));
        out = put_u64(put_span(out, SPAN(";r=")), outcome->remaining);
        out = put_u64(put_span(out, SPAN(";t=")), seconds_to_wait(outcome, elapsed_ns));
        out = put_span(out, SPAN(", "));
    }
    return put_span(out - 2, SPAN("\r\n"));
}

void answer_put_budgets(struct buf *out, const struct config *config, const struct plan *plan, int shown,
                        struct weir_time decided_at, uint64_t elapsed_ns)
{
    char *end = buf_reserve(out, FIXED_ROOM + plan->count * LIMIT_ROOM);
    if (!end)
        return;
    if (config->headers & HEADERS_X_RATELIMIT)
        end = put_x_ratelimit(end, plan, shown, decided_at);
    if (config->headers & HEADERS_IETF)
        end = put_ietf(end, plan, elapsed_ns);
    out->len = (size_t)(end - out->ptr);
}

static bool origin_is_listed(const struct config *config, struct span origin)
{
    for (size_t at = 0; at < config->cors_origin_count; at++)
        if (span_iequal(config->cors_origins[at], origin))
            return true;
    return false;
}

void answer_put_cors(struct buf *out, const struct config *config, const struct http_head *request)
{
    if (http_has(request, FIELD_ORIGIN) && origin_is_listed(config, http_value(request, FIELD_ORIGIN))) {
        http_put_field(out, SPAN("Access-Control-Allow-Origin"), http_value(request, FIELD_ORIGIN));
        buf_add(out, SPAN("Access-Control-Allow-Credentials: true\r\nVary: Origin\r\n" EXPOSE_FIELD));
    } else {
        buf_add(out, SPAN(ANY_ORIGIN_FIELD EXPOSE_FIELD));
    }
}

uint64_t answer_put_exposed(struct buf *out, const struct http_head *response)
{
    if (!http_has(response, FIELD_ACCESS_CONTROL_ALLOW_ORIGIN))
        return 0;
    buf_add(out, span_take(SPAN(EXPOSE_FIELD), sizeof EXPOSE_FIELD - sizeof "\r\n"));
    buf_add(out, SPAN(", Idempotent-Replayed, X-Weir-Idempotency"));
    HTTP_EACH_FIELD (field, response)
        if (field->id == FIELD_ACCESS_CONTROL_EXPOSE_HEADERS && field->value.len) {
            buf_add(out, SPAN(", "));
            buf_add(out, field->value);
        }
    buf_add(out, SPAN("\r\n"));
    return FIELD_BIT(FIELD_ACCESS_CONTROL_EXPOSE_HEADERS);
}

void answer_put_refusal_fields(struct buf *out, uint64_t retry_after_s)
{
    buf_add(out, SPAN(PROBLEM_FIELDS "Retry-After: "));
    buf_add_u64(out, retry_after_s);
    buf_add(out, SPAN("\r\n"));
}

static void put_ban_detail(struct buf *out, const struct config *config, uint64_t retry_after_s)
{
    buf_printf(out, "Banned by the operator of this API. Retry in %llu s.",
               (unsigned long long)retry_after_s);
    if (config->support_url)
        buf_printf(out, " To ask about it, see %s", config->support_url);
}

static void put_reservation(struct buf *out, const struct plan *plan, int shown)
{
    const struct rule *rule = plan->rules[shown];
    const struct weir_charge *charge = &plan->charges[shown];
    void (*put_amount)(struct buf *, uint64_t) = rule->unit == UNIT_MONEY ? money_format : buf_add_u64;
    buf_add(out, SPAN(" It has "));
    put_amount(out, charge->outcome.remaining);
    buf_add(out, rule->unit == UNIT_MONEY ? SPAN(" left of ") : SPAN(" tokens left of "));
    put_amount(out, charge->outcome.limit);
    if (plan->marks[shown] & CHARGE_HELD_UP)
        buf_add(out, SPAN(" until requests in flight give back what they do not use"));
    if (charge->flags & WEIR_PEEK) { /* the prompt has not been read */
        buf_add_char(out, '.');
        return;
    }
    buf_add(out, SPAN(", and this request reserves "));
    put_amount(out, charge->cost);
    buf_add(out, SPAN(". A shorter prompt or a lower maximum for the output reserves less."));
}

static void put_detail(struct buf *out, const struct config *config, const struct plan *plan, int shown,
                       uint64_t retry_after_s)
{
    const struct weir_outcome *outcome = &plan->charges[shown].outcome;
    if (plan->rules[shown] == &BAN_RULE) {
        put_ban_detail(out, config, retry_after_s);
        return;
    }
    if (outcome->banned)
        buf_add(out, SPAN("Banned for repeatedly exceeding the limit '"));
    else if (outcome->overflow)
        buf_add(out, SPAN("There is no room for a budget of this subject's own under the limit '"));
    else if (outcome->wait_ns == WEIR_NEVER)
        buf_add(out, SPAN("This request costs more than the whole of the limit '"));
    else
        buf_add(out, SPAN("Over the limit '"));
    buf_add(out, rule_name(plan->rules[shown]));
    buf_add(out, SPAN("'."));
    if (outcome->banned || outcome->wait_ns != WEIR_NEVER) {
        buf_add(out, SPAN(" Retry in "));
        buf_add_u64(out, retry_after_s);
        buf_add(out, SPAN(" s."));
    }
    if (unit_is_metered(plan->rules[shown]->unit) && !outcome->banned && !outcome->overflow)
        put_reservation(out, plan, shown);
    if (config->support_url) {
        buf_add(out, SPAN(" To ask for a higher limit, see "));
        buf_add(out, span_of(config->support_url));
    }
}

void answer_put_refusal_body(struct buf *out, const struct config *config, const struct plan *plan, int shown,
                             uint64_t retry_after_s)
{
    struct json_writer json = {.out = out};
    json_write_open(&json, NULL, '{');
    json_write_plain(&json, "type", SPAN("https://iana.org/assignments/http-problem-types#quota-exceeded"));
    json_write_plain(&json, "title", SPAN("Too Many Requests"));
    json_write_raw(&json, "status", SPAN("429"));
    json_write_open(&json, "detail", '"');
    put_detail(out, config, plan, shown, retry_after_s);
    json_write_close(&json, '"');
    json_write_open(&json, "violated-policies", '[');
    for (size_t at = 0; at < plan->count; at++)
        if (plan->charges[at].outcome.refused && is_listed(plan, at))
            json_write_plain(&json, NULL, rule_name(plan->rules[at]));
    json_write_close(&json, ']');
    json_write_end_line(&json);
}
