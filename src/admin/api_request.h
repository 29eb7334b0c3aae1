/* One request to the API. Its operation may wait long for the store, so it runs in a thread of its own while
 * the exchange is held. In libuv's small pool it would hold up other requests, and the lookup of upstreams'
 * names.
 */
#pragma once

#include <jansson.h>
#include <pthread.h>

#include "admin/admin.h"
#include "audit/entry.h"

#define JSON_FIELDS "Content-Type: application/json\r\nCache-Control: no-store\r\n"

struct api_request;

/* Returns the answer; or NULL, having called api_fail unless the store failed with `error`. */
typedef json_t *operation(struct api_request *request);

/* What an operation reads. Anything else is refused. If a misspelt filter were ignored, a script that revokes
 * the keys it finds would find them all. */
struct api_inputs {
    const char *parameters; /* their names, with commas between; NULL for none */
    bool body;
    bool key;     /* the path's argument is a key's id */
    bool account; /* or an account's name */
};

struct api_request {
    const struct admin_host *host;
    const struct policy *policy;
    const struct admin_token *token;     /* on the admin address, who is asking */
    const struct principal *holder;      /* on the gateway's port, who is asking */
    struct account_pager *account_pager; /* NULL for a holder */
    struct admin_host_stats stats;
    uint64_t started_ns, now_ns; /* Unix times: of the gateway, and of this request */
    struct span argument;        /* the path's variable segment, still percent-encoded */
    uint64_t key_id;             /* that it names, or 0 */
    struct span account;         /* that it names, with a NUL after it */
    struct span query, body;
    struct api_inputs inputs;
    operation *operation;
    struct audit_entry
        audit; /* begun before a change to one key or account; other changes begin it themselves */
    void (*before_answer)(
        struct api_request *request);          /* on the loop, to call api_request_answer; may be NULL */
    void (*done)(struct api_request *request); /* on the loop, once it has been answered; may be NULL */

    unsigned status;
    struct error error;
    struct buf answer; /* once it has run */
    struct buf fields;
    bool has_answer; /* the operation has written those two itself, and returned NULL */

    /* The rest belongs to api_request.c. */
    pthread_t thread;
    uv_async_t ran;
    struct exchange *exchange;
    json_t *texts; /* keeps the parameters that were asked for */
};

/* Runs the operation and answers with `fields` added. The request lasts until `done` is called or, without
 * one, until the exchange is finished. */
void api_request_start(struct api_request *request, struct exchange *exchange, struct span fields);
void api_request_answer(struct api_request *request);

/* Appends `json` and a newline. */
void api_dump(struct buf *out, const json_t *json);

/* Is NULL, so that a failing operation can end with `return api_fail(...)`. */
#define api_fail(request, code, ...) (error_format(&(request)->error, __VA_ARGS__), api_failed(request, code))

static inline json_t *api_failed(struct api_request *request, unsigned status)
{
    request->status = status;
    return NULL;
}

/* `json` if `result` is KEY_OK, and otherwise a failure with the status that suits it. */
json_t *api_key_result(struct api_request *request, enum key_result result, json_t *json);

/* Reads the path's argument into `key_id`. False after api_fail. */
bool api_key_id(struct api_request *request);

/* Whether `query` and the body hold only `inputs`, each once and with a value. False after api_fail.
 * api_request_start checks this itself. */
bool api_check_inputs(struct api_request *request, struct span query);

/* Answers with the failure of a request that was never started. */
void api_refuse(const struct api_request *request, struct exchange *exchange);

/* A query parameter, decoded; NULL if it is absent. */
const char *api_parameter(struct api_request *request, const char *name);

/* Leaves `*value` as it is if the parameter is absent. False after api_fail. */
bool api_number(struct api_request *request, const char *name, uint64_t least, uint64_t most,
                uint64_t *value);

/* The body as a JSON object, which an empty body also is. NULL after api_fail. */
json_t *api_body(struct api_request *request);

/* A string of any bytes, made printable. */
json_t *json_text(struct span bytes);

/* Each takes `value` and returns the container. If either is NULL, it releases the other and returns NULL. */
json_t *json_with(json_t *object, const char *name, json_t *value);
json_t *json_with_element(json_t *array, json_t *value);
