#include "http/problem.h"

#include "base/json_writer.h"
#include "base/printable.h"
#include "http/message.h"

static const struct {
    unsigned status;
    const char *detail;
} problems[] = {
#define X(name, status, detail) [PROBLEM_##name] = {status, detail},
    PROBLEMS(X)
#undef X
};

unsigned problem_status(enum problem problem)
{
    return problems[problem].status;
}

const char *problem_detail(enum problem problem)
{
    return problems[problem].detail;
}

void problem_put_typed_body(struct buf *out, struct span type, unsigned status, const char *detail)
{
    struct json_writer json = {.out = out};
    json_write_open(&json, NULL, '{');
    json_write_plain(&json, "type", type);
    json_write_plain(&json, "title", http_reason(status));
    json_write_u64(&json, "status", status);
    if (detail && text_is_utf8(span_of(detail)))
        json_write_string(&json, "detail", span_of(detail));
    json_write_end_line(&json);
}

void problem_put_body(struct buf *out, unsigned status, const char *detail)
{
    problem_put_typed_body(out, SPAN("about:blank"), status, detail);
}
