#include "llm/operation.h"

/* The POSTs of OpenAI's and Anthropic's APIs that generate nothing, or nothing that their answers count. Each
 * is the path after /v1. A * is one segment, and a last ** is any number. */
static const char *const STORING[] = {"agents",
                                      "agents/*",
                                      "agents/*/archive",
                                      "assistants",
                                      "assistants/*",
                                      "compliance/**",
                                      "containers",
                                      "conversations",
                                      "conversations/*",
                                      "conversations/*/items",
                                      "environments/**",
                                      "evals",
                                      "evals/*",
                                      "memory_stores/**",
                                      "organization/**",
                                      "organizations/**",
                                      "projects/*/groups/*/roles",
                                      "projects/*/roles/**",
                                      "projects/*/users/*/roles",
                                      "threads",
                                      "threads/*",
                                      "threads/*/messages/**",
                                      "tunnels/**",
                                      "user_profiles/**",
                                      "vaults/**",
                                      "vector_stores/**",
                                      NULL};
static const char *const UPLOADING[] = {"containers/*/files", "files", "skills/**", "uploads/**", NULL};
static const char *const AMENDING[] = {"batches/*/cancel",
                                       "chat/completions/*",
                                       "chatkit/sessions/*/cancel",
                                       "deployments/*/archive",
                                       "deployments/*/pause",
                                       "dreams/*/archive",
                                       "dreams/*/cancel",
                                       "evals/*/runs/*",
                                       "fine_tuning/alpha/graders/validate",
                                       "fine_tuning/checkpoints/*/permissions",
                                       "fine_tuning/jobs/*/cancel",
                                       "fine_tuning/jobs/*/pause",
                                       "messages/batches/*/cancel",
                                       "realtime/calls/*/hangup",
                                       "realtime/calls/*/refer",
                                       "realtime/calls/*/reject",
                                       "responses/*/cancel",
                                       "sessions/*",
                                       "sessions/*/archive",
                                       "sessions/*/resources/**",
                                       "sessions/*/threads/*/archive",
                                       "threads/*/runs/*",
                                       "threads/*/runs/*/cancel",
                                       NULL};
/* Azure has its models under /deployments too, so the word alone does not tell. */
static const char *const SCHEDULING[] = {"deployments", "deployments/*", "deployments/*/run",
                                         "deployments/*/unpause", NULL};

/* The path in lower case, with slashes for backslashes, and with its escapes decoded until none is left. */
static struct span normalised(struct span path, struct buf *scratch)
{
    enum { ESCAPE_LEN = 3 };
    buf_clear(scratch);
    char *text = buf_reserve(scratch, path.len);
    size_t len = 0;
    for (size_t at = 0; text && at < path.len; at++) {
        text[len++] = path.ptr[at];
        while (len >= ESCAPE_LEN) {
            struct span end = {text + len - ESCAPE_LEN, ESCAPE_LEN};
            const char decoded = percent_next(&end);
            if (end.len)
                break;
            len -= ESCAPE_LEN;
            text[len++] = decoded;
        }
        text[len - 1] = (char)(text[len - 1] == '\\' ? '/' : ascii_lower(text[len - 1]));
    }
    return (struct span){text, len};
}

static bool ends_with(struct span path, struct span end)
{
    return path.len >= end.len && span_equal(span_skip(path, path.len - end.len), end);
}

static bool matches(struct span pattern, struct span path)
{
    while (pattern.len) {
        const struct span wanted = span_cut(&pattern, '/'), segment = span_cut(&path, '/');
        if (span_equal(wanted, SPAN("**")))
            return true;
        if (span_equal(wanted, SPAN("*")) ? segment.len == 0 : !span_equal(wanted, segment))
            return false;
    }
    return path.len == 0;
}

static bool is_among(const char *const *patterns, struct span endpoint)
{
    for (; endpoint.len && *patterns; patterns++)
        if (endpoint.ptr[0] == **patterns && matches(span_of(*patterns), endpoint))
            return true;
    return false;
}

/* What follows the first /v1/, or else the first slash. */
static struct span endpoint_of(struct span path)
{
    for (struct span rest = path; rest.len;)
        if (span_equal(span_cut(&rest, '/'), SPAN("v1")))
            return rest;
    return span_skip(path, MIN(path.len, 1));
}

static bool starts_work(struct span path)
{
    return span_contains(path, "/batches") || span_contains(path, "/runs") ||
           span_contains(path, "/fine_tuning") || span_contains(path, "/realtime") ||
           span_contains(path, "/sessions") || span_contains(path, "/dreams");
}

struct operation operation_at(struct span raw, struct buf *scratch)
{
    const struct span path = normalised(raw, scratch), endpoint = endpoint_of(path);
    const bool is_responses = span_contains(path, "/responses"), is_images = span_contains(path, "/images");
    struct operation operation = {
        .escapes_meter = scratch->failed || starts_work(path) || is_among(SCHEDULING, endpoint),
        .is_completion = span_contains(path, "completions"),
        .always_counts = is_responses || is_images || span_contains(path, "/messages"),
        .may_be_job = is_responses,
        .generates_media = is_images || span_contains(path, "/audio"),
    };
    /* A path costs less only if every server would read it alike. */
    if (span_has_any(raw, ";#%\\") || span_contains(raw, "/.") ||
        starts_work(span_take(path, path.len - endpoint.len)))
        return operation;
    operation.only_amends = is_among(AMENDING, endpoint);
    if (operation.is_completion || operation.escapes_meter)
        return operation;
    /* An upload passes unread, so its path must name no model's endpoint as well. */
    operation.is_upload = is_among(UPLOADING, endpoint) && !operation.always_counts &&
                          !operation.generates_media && !span_contains(path, "/embeddings");
    operation.only_stores = operation.is_upload || is_among(STORING, endpoint);
    operation.is_free = operation.only_stores || span_equal(endpoint, SPAN("moderations")) ||
                        ends_with(raw, SPAN("/messages/count_tokens")) ||
                        ends_with(raw, SPAN("/responses/input_tokens"));
    operation.has_no_output =
        operation.is_free || ends_with(raw, SPAN("/embeddings")) || ends_with(raw, SPAN("/moderations"));
    return operation;
}
