#include "admin/job.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "policy/field.h"
#include "policy/policy.h"
#include "usage/text.h"

enum { NAME_SHOWN = 80 }; /* bytes of an unknown name that an error repeats */

/* Jansson leaves out of an object or an array whatever it has no memory for, which would pass for an answer.
 */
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

static void *run(void *argument)
{
    struct job *job = argument;
    job->now_ns = clock_wall_ns();
    job->texts = json_object();
    json_t *json = job_check_inputs(job, job->query) ? job->operation(job) : NULL;
    if (json)
        json_dump_callback(json, add_dumped, &job->answer, JSON_COMPACT | JSON_REAL_PRECISION(6));
    if (short_of_memory) {
        job->status = 503;
        buf_clear(&job->answer);
        buf_add(&job->answer,
                SPAN("The gateway is out of memory. A change may have been made all the same."));
    } else if (json) {
        buf_add_char(&job->answer, '\n');
        buf_add(&job->fields, SPAN("Content-Type: application/json\r\nCache-Control: no-store\r\n"));
    } else {
        job->status = job->status < 400 ? 503 : job->status;
        text_add_printable(&job->answer, span_of(job->error.text)); /* it may quote what was sent */
    }
    json_decref(json);
    json_decref(job->texts);
    uv_async_send(&job->ran);
    return NULL;
}

static void answer(uv_handle_t *ran)
{
    struct job *job = ran->data;
    struct exchange *exchange = job->exchange;
    if (job->fields.failed || job->answer.failed)
        exchange_abort(exchange);
    else if (job->status < 400)
        exchange_reply(exchange, job->status, buf_span(&job->fields), buf_span(&job->answer));
    else
        exchange_reply_problem(exchange, job->status, buf_span(&job->fields), buf_text(&job->answer));
    buf_fini(&job->fields);
    buf_fini(&job->answer);
    if (job->done)
        job->done(job);
    exchange_release(exchange);
}

static void on_ran(uv_async_t *ran)
{
    const struct job *job = ran->data;
    pthread_join(job->thread, NULL);
    uv_close((uv_handle_t *)ran, answer);
}

void job_start(struct job *job, struct exchange *exchange, struct span fields)
{
    job->exchange = exchange;
    job->query = exchange->request.query;
    job->status = 200;
    error_format(&job->error, "out of memory");
    buf_add(&job->fields, fields);
    buf_add(&job->fields, SPAN("X-Content-Type-Options: nosniff\r\n"));
    exchange_hold(exchange);
    uv_async_init(exchange_loop(exchange), &job->ran,
                  on_ran); /* cannot fail: a loop has its eventfd from the start */
    job->ran.data = job;
    if (pthread_create(&job->thread, NULL, run, job) != 0) {
        job->status = 503;
        buf_add(&job->answer, SPAN("The gateway is out of threads. Try again shortly."));
        uv_close((uv_handle_t *)&job->ran, answer);
    }
}

json_t *job_key_result(struct job *job, enum key_result result, json_t *json)
{
    static const unsigned STATUSES[] = {
        [KEY_NOT_FOUND] = 404, [KEY_INVALID] = 400, [KEY_CONFLICT] = 409, [KEY_FAILED] = 503};
    return result == KEY_OK ? json : job_failed(job, STATUSES[result]);
}

bool job_key_id(struct job *job, uint64_t *id)
{
    return key_id_parse(job->argument, id) ||
           job_fail(job, 404, "no key has this id; an id starts with k_, and /v1/keys lists them");
}

const char *job_parameter(struct job *job, const char *name)
{
    struct buf scratch = {0};
    const struct span value = field_in_form(job->query, span_of(name), &scratch).value;
    if (value.len)
        json_object_set_new(job->texts, name, json_text(value));
    short_of_memory |= scratch.failed;
    buf_fini(&scratch);
    return json_string_value(json_object_get(job->texts, name));
}

static bool is_listed(const char *names, struct span name)
{
    for (struct span rest = span_of(names); rest.len;)
        if (span_equal(span_trim(span_cut(&rest, ',')), name))
            return true;
    return false;
}

/* A holder's key may come in the query. */
static bool carries_key(const struct job *job, struct span pair, struct buf *scratch)
{
    for (size_t at = 0; job->holder && at < job->policy->config->key_from_count; at++) {
        const struct key_source *source = &job->policy->config->key_from[at];
        if (source->place == KEY_IN_QUERY && field_in_form(pair, source->name, scratch).count)
            return true;
    }
    return false;
}

static bool check_parameter(struct job *job, struct span query, struct span pair, struct buf scratch[2])
{
    const char *names = job->inputs.parameters;
    if (!pair.len || carries_key(job, pair, scratch))
        return true;
    struct span value = pair;
    const struct span name = percent_unescape(span_cut(&value, '='), true, &scratch[0]);
    if (!is_listed(names, name))
        return job_fail(job, 400, "\"%.*s\" is not a parameter here; %s%s",
                        SPAN_ARG(span_take(name, NAME_SHOWN)), names ? "use " : "this path takes none",
                        names ? names : "");
    if (field_in_form(query, name, &scratch[1]).count > 1)
        return job_fail(job, 400, "the parameter \"%.*s\" is repeated; give it once", SPAN_ARG(name));
    return value.len ||
           job_fail(job, 400, "the parameter \"%.*s\" is empty; give it a value, or leave it out",
                    SPAN_ARG(name));
}

static bool check_no_fields(struct job *job)
{
    json_t *body = job_body(job);
    const char *field = json_object_iter_key(json_object_iter(body));
    const bool is_empty = body && !field;
    if (field)
        job_fail(job, 400, "\"%.*s\" is not a field here; this request takes no body", NAME_SHOWN, field);
    json_decref(body);
    return is_empty;
}

bool job_check_inputs(struct job *job, struct span query)
{
    struct buf scratch[2] = {0};
    bool sound = true;
    for (struct span rest = query; sound && rest.len;)
        sound = check_parameter(job, query, span_cut(&rest, '&'), scratch);
    if (scratch[0].failed || scratch[1].failed)
        sound = job_fail(job, 503, "out of memory");
    buf_fini(&scratch[0]);
    buf_fini(&scratch[1]);
    return sound && (job->inputs.body || !job->body.len || check_no_fields(job));
}

void job_refuse(const struct job *job, struct exchange *exchange)
{
    struct buf detail = {0};
    text_add_printable(&detail, span_of(job->error.text));
    exchange_reply_problem(exchange, job->status, (struct span){0}, buf_text(&detail));
    buf_fini(&detail);
}

bool job_number(struct job *job, const char *name, uint64_t least, uint64_t most, uint64_t *value)
{
    const char *text = job_parameter(job, name);
    return !text || (span_to_u64(span_of(text), value) && *value >= least && *value <= most) ||
           job_fail(job, 400, "%s must be a whole number from %" PRIu64 " to %" PRIu64, name, least, most);
}

json_t *job_body(struct job *job)
{
    if (!job->body.len)
        return json_object();
    json_error_t fault;
    json_t *body = json_loadb(job->body.ptr, job->body.len, JSON_REJECT_DUPLICATES, &fault);
    if (!body && json_error_code(&fault) == json_error_null_character)
        return job_fail(job, 400, "the body has \\u0000 on line %d, which no field may hold", fault.line);
    if (!body)
        return job_fail(job, 400, "the body is not valid JSON: line %d: %s", fault.line, fault.text);
    if (json_is_object(body))
        return body;
    json_decref(body);
    return job_fail(job, 400, "the body must be a JSON object");
}

json_t *json_time(uint64_t wall_ns)
{
    char text[RFC3339_SIZE];
    clock_format_rfc3339(wall_ns, text);
    return json_string(text);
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
