#include "policy/question.h"

#include "base/clock.h"
#include "base/json_reader.h"
#include "base/json_writer.h"
#include "policy/answer.h"

#define EXAMPLE "{\"subject\": \"user-7\"}"

enum member { MEMBER_SUBJECT, MEMBER_TIER, MEMBER_COST, MEMBER_ACCOUNT, MEMBER_UNKNOWN };

struct parser {
    struct json_reader reader;
    const struct config *config;
    struct buf *scratch;
};

/* Each of these returns NULL, or what is wrong. None repeats the input, which may be anything. */

static const char *read_name(struct parser *parser, struct span *name)
{
    const enum json_kind kind = json_read_peek(&parser->reader);
    if (kind == JSON_KIND_STRING)
        *name = json_read_string(&parser->reader);
    else if (kind == JSON_KIND_NUMBER)
        *name = json_read_number(&parser->reader);
    if (name->len == 0 || name->len > QUESTION_NAME_MAX)
        return "a subject or an account must be a number, or a string of 1 to 255 bytes";
    return NULL;
}

static const char *read_tier(struct parser *parser, const struct tier **tier)
{
    *tier = NULL;
    if (json_read_peek(&parser->reader) == JSON_KIND_STRING)
        *tier =
            config_tier(parser->config, json_unescape(json_read_string(&parser->reader), parser->scratch));
    if (!*tier)
        return "there is no such tier; name one in the configuration, or leave it out for the default";
    return NULL;
}

static const char *read_cost(struct parser *parser, uint64_t *cost)
{
    if (json_read_peek(&parser->reader) == JSON_KIND_NUMBER) {
        /* Some languages write every number with a fraction. */
        struct span fraction = json_read_number(&parser->reader);
        if (span_to_u64(span_cut(&fraction, '.'), cost) && *cost <= WEIR_MAX_COUNT &&
            (fraction.len == 0 || span_equal(fraction, SPAN("0"))))
            return NULL;
    }
    return "cost must be a whole number from 0 to 1000000000000";
}

static enum member member_named(struct span name)
{
    static const struct span NAMES[MEMBER_UNKNOWN] = {SPAN_INIT("subject"), SPAN_INIT("tier"),
                                                      SPAN_INIT("cost"), SPAN_INIT("account")};
    enum member member = MEMBER_SUBJECT;
    while (member < MEMBER_UNKNOWN && !span_equal(name, NAMES[member]))
        member++;
    return member;
}

static const char *read_member(struct parser *parser, enum member member, struct question *question)
{
    if (member == MEMBER_UNKNOWN)
        return "the only members are subject, tier, cost and account";
    if (json_read_null(&parser->reader))
        return NULL;
    if (member == MEMBER_TIER)
        return read_tier(parser, &question->tier);
    if (member == MEMBER_COST)
        return read_cost(parser, &question->cost);
    return read_name(parser, member == MEMBER_SUBJECT ? &question->subject : &question->account);
}

static const char *read_question(struct parser *parser, struct buf *questions)
{
    struct question question = {.tier = parser->config->default_tier, .cost = parser->config->cost};
    unsigned seen = 0;
    struct span name;
    if (json_read_peek(&parser->reader) != JSON_KIND_OBJECT)
        return "it must be an object, such as " EXAMPLE;
    for (json_read_enter(&parser->reader); json_read_member(&parser->reader, &name);) {
        const enum member member = member_named(json_unescape(name, parser->scratch));
        if (seen & 1U << member)
            return "a member is repeated";
        const char *mistake = read_member(parser, member, &question);
        if (mistake)
            return mistake;
        seen |= 1U << member;
    }
    if (question.subject.len == 0)
        return "it needs a subject, as in " EXAMPLE;
    buf_add(questions, (struct span){(const char *)&question, sizeof question});
    return NULL;
}

static const char *read_batch(struct parser *parser, struct buf *questions)
{
    const char *mistake = NULL;
    size_t count = 0;
    for (json_read_enter(&parser->reader); !mistake && json_read_element(&parser->reader);)
        mistake =
            ++count > QUESTIONS_MAX ? "an array may hold at most 1000" : read_question(parser, questions);
    return mistake;
}

bool questions_parse(struct buf *questions, bool *is_batch, struct span body, const struct config *config,
                     struct buf *scratch, struct error *error)
{
    struct parser parser = {{.rest = body}, config, scratch};
    *is_batch = json_read_peek(&parser.reader) == JSON_KIND_ARRAY;
    const char *mistake = *is_batch ? read_batch(&parser, questions) : read_question(&parser, questions);
    if (parser.reader.failed || (!mistake && !json_read_end(&parser.reader)))
        return error_set(error, "The body is not valid JSON. Send one like %s. Nothing was charged.",
                         EXAMPLE);
    if (mistake)
        return error_set(error, "In question %zu, %s. Nothing was charged.",
                         questions->len / sizeof(struct question) + 1, mistake);
    return true;
}

static inline void write_budget(struct json_writer *json, const struct plan *plan, int shown,
                                struct weir_time decided_at)
{
    if (shown < 0) {
        json_write_null(json, "limit");
        json_write_null(json, "remaining");
        json_write_null(json, "reset");
        json_write_null(json, "window");
        return;
    }
    const struct weir_outcome *outcome = &plan->charges[shown].outcome;
    json_write_u64(json, "limit", outcome->limit);
    json_write_u64(json, "remaining", outcome->remaining);
    json_write_u64(json, "reset", answer_reset_s(outcome, decided_at));
    json_write_u64(json, "window", plan->rules[shown]->window_s);
}

void question_put_verdict(struct buf *out, const struct plan *plan, int shown,
                          const struct weir_verdict *verdict, struct weir_time decided_at)
{
    struct json_writer json = {.out = out};
    json_write_open(&json, NULL, '{');
    json_write_bool(&json, "allowed", verdict->allowed);
    write_budget(&json, plan, shown, decided_at);
    if (verdict->allowed) {
        json_write_raw(&json, "retry_after", SPAN("0"));
        if (verdict->delay_ns)
            json_write_u64(&json, "delay_ms", divide_up(verdict->delay_ns, NS_PER_MS));
    } else {
        if (verdict->retry_ns == WEIR_NEVER)
            json_write_null(&json, "retry_after");
        else
            json_write_u64(&json, "retry_after", answer_retry_after_s(verdict->retry_ns));
        json_write_plain(&json, "refused_by", rule_name(plan->rules[shown]));
    }
    json_write_close(&json, '}');
}
