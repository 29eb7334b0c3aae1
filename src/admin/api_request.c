#include "admin/api_request.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/printable.h"
#include "keys/account.h"
#include "policy/policy.h"
#include "routes/field.h"

enum { NAME_SHOWN = 80 }; /* bytes of an unknown name that an error repeats */

/* Jansson leaves out what it has no memory for, and the rest would look like a whole answer. */
static _Thread_local bool short_of_memory;

static void *allocate_json(size_t size)
{
    void *block = malloc(size);
    short_of_memory |= !block;
    return block;
}

__attribute__((constructor)) static void watch_jansson(void)
{
    json_set_alloc_funcs(allocate_json, free);
}

static int add_dumped(const char *bytes, size_t len, void *out)
{
    buf_add(out, (struct span){bytes, len});
    return 0;
}

void api_dump(struct buf *out, const json_t *json)
{
    json_dump_callback(json, add_dumped, out, JSON_COMPACT | JSON_REAL_PRECISION(15));
    buf_add_char(out, '\n');
}

static bool read_account(struct api_request *request)
{
    struct buf scratch = {0};
    const struct span name = percent_unescape(request->argument, false, &scratch);
    const bool is_sound = account_check_name(name, &request->error);
    if (is_sound)
        json_object_set_new(request->texts, "{name}", json_stringn(name.ptr, name.len));
    request->account = span_of(json_string_value(json_object_get(request->texts, "{name}")));
    short_of_memory |= scratch.failed;
    buf_fini(&scratch);
    return request->account.len || api_failed(request, 400);
}

static bool begin_audit(struct api_request *request)
{
    struct audit_entry *entry = &request->audit;
    if (entry->action == AUDIT_NONE)
        return true;
    if (request->inputs.key)
        return audit_begin_key(entry, request->key_id, &request->error);
    if (request->inputs.account || entry->action == AUDIT_KEY_CREATE)
        return audit_begin(entry, request->account, &request->error);
    return true;
}

static void end_audit(struct api_request *request, const json_t *json)
{
    assert(!json || request->audit.action == AUDIT_NONE || request->audit.id);
    enum key_result result = json ? KEY_OK : KEY_FAILED;
    if (!json && !short_of_memory && request->status / 100 == 4)
        result = KEY_INVALID;
    audit_end(&request->audit, result, json);
}

static void *run(void *argument)
{
    struct api_request *request = argument;
    request->now_ns = clock_wall_ns();
    request->texts = json_object();
    const bool sound = api_check_inputs(request, request->query) &&
                       (!request->inputs.key || api_key_id(request)) &&
                       (!request->inputs.account || read_account(request)) && begin_audit(request);
    json_t *json = sound ? request->operation(request) : NULL;
    end_audit(request, json);
    if (json)
        api_dump(&request->answer, json);
    if (short_of_memory) {
        request->status = 503;
        buf_clear(&request->answer);
        buf_add(&request->answer,
                SPAN("The gateway is out of memory. A change may have been made all the same."));
    } else if (json) {
        buf_add(&request->fields, SPAN(JSON_FIELDS));
    } else if (!request->has_answer) {
        request->status = request->status < 400 ? 503 : request->status;
        text_add_printable(&request->answer, span_of(request->error.text)); /* it may quote what was sent */
    }
    json_decref(json);
    json_decref(request->texts);
    uv_async_send(&request->ran);
    return NULL;
}

void api_request_answer(struct api_request *request)
{
    struct exchange *exchange = request->exchange;
    if (request->fields.failed || request->answer.failed)
        exchange_abort(exchange);
    else if (request->status < 400)
        exchange_reply(exchange, request->status, buf_span(&request->fields), buf_span(&request->answer));
    else
        exchange_reply_problem(exchange, request->status, buf_span(&request->fields),
                               buf_text(&request->answer));
    buf_fini(&request->fields);
    buf_fini(&request->answer);
    if (request->done)
        request->done(request);
    exchange_release(exchange);
}

static void answer(uv_handle_t *ran)
{
    struct api_request *request = ran->data;
    if (request->before_answer)
        request->before_answer(request);
    else
        api_request_answer(request);
}

static void on_ran(uv_async_t *ran)
{
    const struct api_request *request = ran->data;
    pthread_join(request->thread, NULL);
    uv_close((uv_handle_t *)ran, answer);
}

void api_request_start(struct api_request *request, struct exchange *exchange, struct span fields)
{
    request->exchange = exchange;
    request->query = exchange->request.query;
    request->status = 200;
    error_format(&request->error, "out of memory");
    buf_add(&request->fields, fields);
    buf_add(&request->fields, SPAN("X-Content-Type-Options: nosniff\r\n"));
    exchange_hold(exchange);
    /* This cannot fail: a loop has its eventfd from the start. */
    uv_async_init(exchange_loop(exchange), &request->ran, on_ran);
    request->ran.data = request;
    if (pthread_create(&request->thread, NULL, run, request) != 0) {
        request->status = 503;
        buf_add(&request->answer, SPAN("The gateway is out of threads. Try again shortly."));
        uv_close((uv_handle_t *)&request->ran, answer);
    }
}

json_t *api_key_result(struct api_request *request, enum key_result result, json_t *json)
{
    static const unsigned STATUSES[] = {
        [KEY_NOT_FOUND] = 404, [KEY_INVALID] = 400, [KEY_CONFLICT] = 409, [KEY_FAILED] = 503};
    return result == KEY_OK ? json : api_failed(request, STATUSES[result]);
}

bool api_key_id(struct api_request *request)
{
    if (key_id_parse(request->argument, &request->key_id))
        return true;
    return api_fail(request, 404, "no key has this id; an id starts with k_, and /v1/keys lists them");
}

const char *api_parameter(struct api_request *request, const char *name)
{
    struct buf scratch = {0};
    const struct span value = field_in_form(request->query, span_of(name), &scratch).value;
    if (value.len)
        json_object_set_new(request->texts, name, json_text(value));
    short_of_memory |= scratch.failed;
    buf_fini(&scratch);
    return json_string_value(json_object_get(request->texts, name));
}

static bool is_listed(const char *names, struct span name)
{
    for (struct span rest = span_of(names); rest.len;)
        if (span_equal(span_trim(span_cut(&rest, ',')), name))
            return true;
    return false;
}

/* A holder's key may come in the query. */
static bool carries_key(const struct api_request *request, struct span pair, struct buf *scratch)
{
    for (size_t at = 0; request->holder && at < request->policy->config->key_from_count; at++) {
        const struct key_source *source = &request->policy->config->key_from[at];
        if (source->place == KEY_IN_QUERY && field_in_form(pair, source->name, scratch).count)
            return true;
    }
    return false;
}

static bool check_parameter(struct api_request *request, struct span query, struct span pair,
                            struct buf scratch[2])
{
    const char *names = request->inputs.parameters;
    if (!pair.len || carries_key(request, pair, scratch))
        return true;
    struct span value = pair;
    const struct span name = percent_unescape(span_cut(&value, '='), true, &scratch[0]);
    if (!is_listed(names, name))
        return api_fail(request, 400, "\"%.*s\" is not a parameter here; %s%s",
                        SPAN_ARG(span_take(name, NAME_SHOWN)), names ? "use " : "this path takes none",
                        names ? names : "");
    if (field_in_form(query, name, &scratch[1]).count > 1)
        return api_fail(request, 400, "the parameter \"%.*s\" is repeated; give it once", SPAN_ARG(name));
    if (value.len)
        return true;
    return api_fail(request, 400, "the parameter \"%.*s\" is empty; give it a value, or leave it out",
                    SPAN_ARG(name));
}

static bool check_no_fields(struct api_request *request)
{
    json_t *body = api_body(request);
    const char *field = json_object_iter_key(json_object_iter(body));
    const bool is_empty = body && !field;
    if (field)
        api_fail(request, 400, "\"%.*s\" is not a field here; this request takes no body", NAME_SHOWN, field);
    json_decref(body);
    return is_empty;
}

bool api_check_inputs(struct api_request *request, struct span query)
{
    struct buf scratch[2] = {0};
    bool sound = true;
    for (struct span rest = query; sound && rest.len;)
        sound = check_parameter(request, query, span_cut(&rest, '&'), scratch);
    if (scratch[0].failed || scratch[1].failed)
        sound = api_fail(request, 503, "out of memory");
    buf_fini(&scratch[0]);
    buf_fini(&scratch[1]);
    return sound && (request->inputs.body || !request->body.len || check_no_fields(request));
}

void api_refuse(const struct api_request *request, struct exchange *exchange)
{
    struct buf detail = {0};
    text_add_printable(&detail, span_of(request->error.text));
    exchange_reply_problem(exchange, request->status, (struct span){0}, buf_text(&detail));
    buf_fini(&detail);
}

bool api_number(struct api_request *request, const char *name, uint64_t least, uint64_t most, uint64_t *value)
{
    const char *text = api_parameter(request, name);
    if (!text || (span_to_u64(span_of(text), value) && *value >= least && *value <= most))
        return true;
    return api_fail(request, 400, "%s must be a whole number from %" PRIu64 " to %" PRIu64, name, least,
                    most);
}

json_t *api_body(struct api_request *request)
{
    if (!request->body.len)
        return json_object();
    json_error_t fault;
    json_t *body = json_loadb(request->body.ptr, request->body.len, JSON_REJECT_DUPLICATES, &fault);
    if (!body && json_error_code(&fault) == json_error_null_character)
        return api_fail(request, 400, "the body has \\u0000 on line %d, which no field may hold", fault.line);
    if (!body)
        return api_fail(request, 400, "the body is not valid JSON: line %d: %s", fault.line, fault.text);
    if (json_is_object(body))
        return body;
    json_decref(body);
    return api_fail(request, 400, "the body must be a JSON object");
}

json_t *json_text(struct span bytes)
{
    struct buf text = {0};
    text_add_printable(&text, bytes);
    json_t *json = json_string(buf_text(&text));
    short_of_memory |= text.failed;
    buf_fini(&text);
    return json;
}

json_t *json_with(json_t *object, const char *name, json_t *value)
{
    if (json_object_set_new(object, name, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *json_with_element(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}
