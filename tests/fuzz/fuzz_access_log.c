/* Lines of any log, read and then decided. If the first begins with "$", it is the format of the rest. */
#include <assert.h>

#include "../unit/policy_fixture.h"
#include "fuzz.h"
#include "simulate/log/parser.h"
#include "simulate/scores.h"

static const char CONFIG[] =
    "upstream: http://127.0.0.1:9\ntrusted_proxies: [private]\nprices: {big: {input: 1, output: 2}}\n"
    "tiers: {t: {second: {token_bucket: 2/s, burst: 2, refund: [5xx]}, running: {concurrent: 2},\n"
    "            month: {fixed_window: 9/month, per: account}}}\n"
    "routes:\n"
    "  - {match: '/a/{id}', cost_header: x-cost, limits: {a: {sliding_window: 1/h, per: ['param:id', "
    "'header:x']}}}\n"
    "  - {match: /b, auth: upstream}\n"
    "  - {match: /c, when: {host: a.example}, scope: admin}\n"
    "  - {match: /v1/*, llm: openai, limits: {spend: {fixed_window: 1/day, counts: money}}}\n";

static void simulate(struct log_parser *parser, const char *key, struct span rest)
{
    struct error error;
    struct simulator *simulator =
        simulator_new(&(struct simulator_options){.config = fixture_lasting_policy(CONFIG)->config}, &error);
    static struct scores scores;
    scores_init(&scores, key);
    for (uint64_t now_ns = 0; rest.len;) {
        const struct span line = span_cut(&rest, '\n');
        struct log_record *record;
        struct verdict verdict;
        if (line.len == 0 || log_parse(parser, line, &record) != SKIP_NONE)
            continue;
        now_ns = record->began_ns = MAX(record->began_ns, now_ns);
        const bool has_memory =
            simulator_decide(simulator, record, &verdict) && scores_add(&scores, record, &verdict);
        assert(has_memory && (verdict.outcome == USAGE_REFUSED) == (verdict.limit.len > 0));
        log_record_release(record);
    }
    scores_fini(&scores);
    simulator_free(simulator);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const KEYS[] = {NULL, NULL, "remote_user", "request.headers.X-Api-Key", "arg_key"};
    const char *key = KEYS[size % COUNT_OF(KEYS)];
    struct span rest = {(const char *)data, size};
    char *format = span_starts(rest, SPAN("$")) ? span_dup(span_cut(&rest, '\n')) : NULL;
    struct error error;
    struct log_parser *parser = log_parser_new(format, key, &error);
    if (parser)
        simulate(parser, key, rest);
    log_parser_free(parser);
    free(format);
    return 0;
}
