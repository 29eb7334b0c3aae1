#include "llm/dialect.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/json_writer.h"
#include "base/rfc3339.h"

static struct span anthropic_type(unsigned status)
{
    static const struct {
        unsigned status;
        struct span type;
    } TYPES[] = {
        {401, SPAN_INIT("authentication_error")}, {403, SPAN_INIT("permission_error")},
        {404, SPAN_INIT("not_found_error")},      {413, SPAN_INIT("request_too_large")},
        {429, SPAN_INIT("rate_limit_error")},     {503, SPAN_INIT("overloaded_error")},
        {504, SPAN_INIT("timeout_error")},
    };
    for (size_t at = 0; at < COUNT_OF(TYPES); at++)
        if (TYPES[at].status == status)
            return TYPES[at].type;
    return status < 500 ? SPAN("invalid_request_error") : SPAN("api_error");
}

static void write_openai_kind(struct json_writer *json, const struct llm_error *error)
{
    struct span type = error->status < 500 ? SPAN("invalid_request_error") : SPAN("server_error");
    struct span code = error->status == 401 ? SPAN("invalid_api_key") : SPAN("");
    if (error->status == 429 && error->unit == UNIT_MONEY && error->wait_ns > LLM_LONGEST_RETRY_NS) {
        type = code = SPAN("insufficient_quota");
    } else if (error->status == 429) {
        type = llm_budget_name(LLM_OPENAI, error->unit == UNIT_MONEY ? UNIT_TOKENS : error->unit);
        code = SPAN("rate_limit_exceeded");
    }
    json_write_plain(json, "type", type);
    json_write_null(json, "param");
    if (code.len)
        json_write_plain(json, "code", code);
    else
        json_write_null(json, "code");
}

void llm_put_error(struct buf *fields, struct buf *body, enum llm_api api, const struct llm_error *error)
{
    buf_add(fields, SPAN("Content-Type: application/json\r\n"
                         "Access-Control-Expose-Headers: retry-after-ms, x-should-retry\r\n"));
    if (error->wait_ns > LLM_LONGEST_RETRY_NS)
        buf_add(fields, SPAN("x-should-retry: false\r\n"));
    else if (error->wait_ns)
        buf_printf(fields, "retry-after-ms: %" PRIu64 "\r\n", divide_up(error->wait_ns, NS_PER_MS));

    struct json_writer json = {.out = body};
    json_write_open(&json, NULL, '{');
    if (api == LLM_ANTHROPIC)
        json_write_plain(&json, "type", SPAN("error"));
    json_write_open(&json, "error", '{');
    json_write_plain(&json, "message", error->message);
    if (api == LLM_ANTHROPIC)
        json_write_plain(&json, "type", anthropic_type(error->status));
    else
        write_openai_kind(&json, error);
    json_write_close(&json, '}');
    json_write_end_line(&json);
}

struct span llm_budget_name(enum llm_api api, enum limit_unit unit)
{
    if (unit == UNIT_MONEY)
        return SPAN("");
    if (!unit_is_metered(unit))
        return SPAN("requests");
    if (api == LLM_OPENAI || unit == UNIT_TOKENS)
        return SPAN("tokens");
    return unit == UNIT_INPUT_TOKENS ? SPAN("input-tokens") : SPAN("output-tokens");
}

struct span llm_field_name(enum llm_api api, struct span budget, enum llm_figure figure,
                           char text[LLM_FIELD_NAME_SIZE])
{
    static const struct span FIGURES[] = {SPAN_INIT("limit"), SPAN_INIT("remaining"), SPAN_INIT("reset")};
    const bool is_openai = api == LLM_OPENAI;
    char *end = put_span(text, is_openai ? SPAN("x-ratelimit-") : SPAN("anthropic-ratelimit-"));
    end = put_span(put_span(end, is_openai ? FIGURES[figure] : budget), SPAN("-"));
    end = put_span(end, is_openai ? budget : FIGURES[figure]);
    return (struct span){text, (size_t)(end - text)};
}

/* As Go writes a duration: 120ms, 1.5s, 6m0s, 2h0m0s. */
static void put_duration(struct buf *out, uint64_t ms)
{
    const uint64_t s = ms / 1000;
    if (ms > 0 && s == 0) {
        buf_printf(out, "%" PRIu64 "ms", ms);
        return;
    }
    if (s >= 3600)
        buf_printf(out, "%" PRIu64 "h", s / 3600);
    if (s >= 60)
        buf_printf(out, "%" PRIu64 "m", s / 60 % 60);
    buf_add_u64(out, s % 60);
    if (ms % 1000)
        buf_printf(out, ".%03" PRIu64, ms % 1000);
    buf_add_char(out, 's');
}

void llm_put_budget(struct buf *fields, enum llm_api api, struct span budget,
                    const struct weir_outcome *outcome, uint64_t now_ns, uint64_t elapsed_ns)
{
    char name[LLM_FIELD_NAME_SIZE], time[RFC3339_SIZE];
    for (enum llm_figure figure = 0; figure < LLM_FIGURES; figure++) {
        buf_add(fields, llm_field_name(api, budget, figure, name));
        buf_add(fields, SPAN(": "));
        if (figure != LLM_RESET)
            buf_add_u64(fields, figure == LLM_LIMIT ? outcome->limit : outcome->remaining);
        else if (api == LLM_OPENAI)
            put_duration(fields,
                         divide_up(outcome->reset_ns - MIN(outcome->reset_ns, elapsed_ns), NS_PER_MS));
        else
            buf_add(fields, rfc3339_format_s(divide_up(now_ns + outcome->reset_ns, NS_PER_S), time));
        buf_add(fields, SPAN("\r\n"));
    }
}
