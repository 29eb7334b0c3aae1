/* Statements: anybody's for the operator, and their own for a key's holder. */
#include "admin/statements.h"

#include "admin/operations.h"
#include "base/rfc3339.h"
#include "policy/caller.h"
#include "policy/policy.h"
#include "statements/flusher.h"
#include "store/store.h"

enum { ANSWER_MOST = 64 << 20, OWN_ANSWER_MOST = 4 << 20 };

static bool add_piece(void *context, struct span text, struct error *error)
{
    struct api_request *request = context;
    const size_t most = request->holder ? OWN_ANSWER_MOST : ANSWER_MOST;
    buf_add(&request->answer, text);
    if (request->answer.len <= most)
        return !request->answer.failed || error_set(error, "out of memory");
    request->status = 400;
    return error_set(error, "the answer would be over %zu MiB; ask for less%s", most >> 20,
                     request->holder ? "" : ", or run weir usage export");
}

static void add_fields(struct api_request *request, const struct statement_query *query)
{
    char first[RFC3339_SIZE], last[RFC3339_SIZE];
    rfc3339_format_s((uint64_t)query->first_day * DAY_S, first);
    rfc3339_format_s((uint64_t)query->last_day * DAY_S, last);
    buf_printf(&request->fields, "Weir-Period: %.10s/%.10s\r\n", first, last);
    if (query->is_csv)
        buf_printf(&request->fields,
                   "Content-Type: text/csv; charset=utf-8\r\nCache-Control: no-store\r\n"
                   "Content-Disposition: attachment; filename=\"statement-%.10s-to-%.10s.csv\"\r\n",
                   first, last);
    else
        buf_add(&request->fields, SPAN(JSON_FIELDS));
}

static bool read_statements(void *context, const struct statement_query *query, export_sink *sink,
                            void *sink_context, struct error *error)
{
    const struct api_request *request = context;
    return flusher_export(request->host->flusher, !request->holder, query, sink, sink_context, error);
}

struct cycle_source api_cycle_source(struct api_request *request)
{
    return (struct cycle_source){request->policy->config, request->host->store->keys, read_statements,
                                 request};
}

static bool read_query(struct api_request *request, struct statement_options *options, struct span account,
                       struct statement_query *query)
{
    options->month = api_parameter(request, "month");
    options->from = api_parameter(request, "from");
    options->to = api_parameter(request, "to");
    options->cycle = api_parameter(request, "cycle");
    options->format = api_parameter(request, "format");
    if (!options->format)
        options->format = "json";
    struct statement_calendar calendar;
    const struct cycle_source source = api_cycle_source(request);
    if (!cycle_read_calendar(&calendar, &source, account, &request->error))
        return false;
    return statement_query_init(query, options, &calendar, "", &request->error) || api_failed(request, 400);
}

static json_t *answer(struct api_request *request, const struct statement_query *query)
{
    if (read_statements(request, query, add_piece, request, &request->error)) {
        add_fields(request, query);
        request->has_answer = true;
    } else {
        buf_clear(&request->answer);
    }
    return NULL;
}

json_t *api_statements(struct api_request *request)
{
    struct statement_options options = {.account = api_parameter(request, "account"),
                                        .key = api_parameter(request, "key"),
                                        .by = api_parameter(request, "by"),
                                        .top = api_parameter(request, "top")};
    struct statement_query query;
    return read_query(request, &options, span_of(options.account), &query) ? answer(request, &query) : NULL;
}

json_t *api_own_statement(struct api_request *request)
{
    const struct principal *holder = request->holder;
    if (!principal_is_verified(holder))
        return api_fail(request, 404, "statements are kept only for issued keys and verified tokens");
    const char *by = api_parameter(request, "by");
    /* Any name lets a cycle be asked for. The holder's own take its place below. */
    struct statement_options options = {.account = "own", .by = by ? by : "day"};
    struct statement_query query;
    if (!read_query(request, &options, holder->account, &query))
        return NULL;
    if (query.by & BY_ACCOUNT)
        return api_fail(request, 400, "by must be day or model, or both with a comma between");
    query.account = holder->account;
    query.caller = holder->kind == PRINCIPAL_KEY ? principal_name(holder) : holder->subject;
    return answer(request, &query);
}
