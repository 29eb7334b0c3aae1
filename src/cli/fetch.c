/* weir fetch: curl's command line, turned into a batch. */
#include <limits.h>
#include <stdlib.h>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/fetch/batch.h"
#include "cli/fetch/stop.h"
#include "cli/pacing.h"
#include "client/request.h"

enum { MOST_FILE_BYTES = 1 << 30, MOST_HEADERS = 100 };

struct fetch {
    struct pacing_flags pacing;
    struct batch_plan plan;
    const char *parallel, *max_time, *connect_timeout, *user, *agent;
    bool head, json, has_body;
    struct buf lines; /* of headers, as they were typed */
    struct buf body, outputs, file;
    struct urls urls;
    struct weir_header headers[MOST_HEADERS];
};

/* Good until the next file is read. */
static struct span read_whole(struct fetch *fetch, const char *path)
{
    struct error error;
    buf_clear(&fetch->file);
    if (!file_read(strcmp(path, "-") == 0 ? "/dev/stdin" : path, MOST_FILE_BYTES, &fetch->file, &error))
        exit(cli_fail(CURLE_READ_ERROR, "%s", error.text));
    return buf_span(&fetch->file);
}

static struct span text_or_file(struct fetch *fetch, const char *value)
{
    return *value == '@' ? read_whole(fetch, value + 1) : span_of(value);
}

static void add_header(void *context, const char *value)
{
    struct fetch *fetch = context;
    if (*value != '@' && !http_is_value(span_of(value)))
        exit(cli_fail(EXIT_MISTAKE, "a header must not hold a line break or other control character"));
    buf_add(&fetch->lines, text_or_file(fetch, value));
    buf_add_char(&fetch->lines, '\n');
}

static void add_body(struct fetch *fetch, struct span part)
{
    if (fetch->body.len && !fetch->json)
        buf_add_char(&fetch->body, '&');
    buf_add(&fetch->body, part);
    fetch->has_body = true;
}

static void add_raw(void *context, const char *value)
{
    add_body(context, span_of(value));
}

static void add_binary(void *context, const char *value)
{
    add_body(context, text_or_file(context, value));
}

static void add_json(void *context, const char *value)
{
    ((struct fetch *)context)->json = true;
    add_binary(context, value);
}

/* As curl does, this drops a file's line breaks. */
static void add_data(void *context, const char *value)
{
    struct fetch *fetch = context;
    const struct span data = text_or_file(fetch, value);
    add_body(fetch, SPAN(""));
    for (size_t i = 0; i < data.len; i++)
        if (*value != '@' || (data.ptr[i] != '\r' && data.ptr[i] != '\n'))
            buf_add_char(&fetch->body, data.ptr[i]);
}

static void add_output(void *context, const char *value)
{
    buf_add(&((struct fetch *)context)->outputs, (struct span){(const char *)&value, sizeof value});
}

static void add_default_header(struct fetch *fetch, const char *name, const char *value)
{
    struct span lines = buf_span(&fetch->lines), other, ignored;
    while (http_next_line(&lines, &other, &ignored))
        if (span_iequal(other, span_of(name)))
            return;
    if (!http_is_value(span_of(value)))
        exit(cli_fail(EXIT_MISTAKE, "%s must not hold a line break or other control character", name));
    http_put_field(&fetch->lines, span_of(name), span_of(value));
}

/* "Name: value"; "Name:" removes a header, and "Name;" sends it empty. Cuts `line` up in place. */
static struct weir_header split_header(char *line)
{
    char *end = line + strcspn(line, ":;"), *value = *end ? end + 1 + strspn(end + 1, " \t") : end;
    const char mark = *end;
    *end = '\0';
    if (!http_is_token(span_of(line)) || !mark || (mark == ';' && *value))
        exit(cli_fail(EXIT_MISTAKE, "a header is written like -H 'Name: value'"));
    return (struct weir_header){line, mark == ':' && !*value ? NULL : value};
}

static void plan_headers(struct fetch *fetch)
{
    struct weir_request *request = &fetch->plan.request;
    if (fetch->json) {
        add_default_header(fetch, "Content-Type", "application/json");
        add_default_header(fetch, "Accept", "application/json");
    }
    if (fetch->agent)
        add_default_header(fetch, "User-Agent", fetch->agent);
    if (fetch->user)
        request_put_login(&fetch->lines, span_of(fetch->user));
    request->headers = fetch->headers;
    if (!*buf_text(&fetch->lines))
        return;
    for (char *rest, *line = strtok_r(fetch->lines.ptr, "\r\n", &rest); line;
         line = strtok_r(NULL, "\r\n", &rest)) {
        if (request->header_count == MOST_HEADERS)
            exit(cli_fail(EXIT_MISTAKE, "a request may have %d headers at most", MOST_HEADERS));
        fetch->headers[request->header_count++] = split_header(line);
    }
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The second answer would replace the first. */
static void refuse_repeated_outputs(struct fetch *fetch)
{
    struct buf copy = {0};
    buf_add(&copy, buf_span(&fetch->outputs));
    fetch->outputs.failed |= copy.failed;
    const char **paths = (const char **)(void *)copy.ptr;
    const size_t count = copy.len / sizeof *paths;
    if (count > 1)
        qsort((void *)paths, count, sizeof *paths, compare_paths);
    for (size_t i = 1; i < count; i++)
        if (strcmp(paths[i - 1], paths[i]) == 0 && strcmp(paths[i], "-") != 0 &&
            !span_starts(span_of(paths[i]), SPAN("/dev/")))
            exit(cli_fail(EXIT_MISTAKE, "-o %s is given twice; give it once to write every body there",
                          paths[i]));
    buf_fini(&copy);
}

static void plan_urls(struct fetch *fetch, struct operands operands, const char *input)
{
    struct batch_plan *plan = &fetch->plan;
    struct error error;
    for (int i = 0; i < operands.count; i++)
        urls_add(&fetch->urls, span_of(operands.at[i]));
    if (input && !urls_read(&fetch->urls, read_whole(fetch, input), input, &error))
        exit(cli_fail(CURLE_URL_MALFORMAT, "%s", error.text));
    if (!input && !operands.count)
        exit(cli_fail(EXIT_MISTAKE, "give a URL or --input FILE; --help lists the options"));
    if (!fetch->urls.count && !fetch->pacing.silent)
        cli_fail(0, "%s lists no URLs, so there is nothing to fetch", input);
    buf_fini(&fetch->file);
    plan->urls = &fetch->urls;
    plan->outputs = (const char *const *)(void *)fetch->outputs.ptr;
    plan->output_count = fetch->outputs.len / sizeof *plan->outputs;
    if (plan->output_count > 1 && plan->output_count != fetch->urls.count)
        exit(cli_fail(EXIT_MISTAKE, "give -o once for all the URLs, or once for each"));
    refuse_repeated_outputs(fetch);
}

static void plan_rest(struct fetch *fetch)
{
    struct batch_plan *plan = &fetch->plan;
    pacing_finish(&fetch->pacing);
    plan->options = fetch->pacing.options;
    plan->terms = fetch->pacing.terms;
    plan->silent = fetch->pacing.silent;
    plan->parallel = pacing_number("--parallel", fetch->parallel, 1, MOST_PARALLEL);
    plan->options.max_time_ms = pacing_milliseconds("--max-time", fetch->max_time);
    plan->options.connect_timeout_ms = pacing_milliseconds("--connect-timeout", fetch->connect_timeout);
    if (fetch->has_body) {
        plan->request.body = buf_text(&fetch->body);
        plan->request.body_len = fetch->body.len;
    }
    if (fetch->head) {
        plan->request.method = "HEAD";
        plan->include = true;
    }
    if (fetch->lines.failed || fetch->body.failed || fetch->urls.packed.failed || fetch->outputs.failed)
        exit(cli_fail(CURLE_OUT_OF_MEMORY, "out of memory"));
}

static void read_command_line(struct fetch *fetch, int argc, char **argv)
{
    struct batch_plan *plan = &fetch->plan;
    struct weir_client_options *options = &fetch->pacing.options;
    const char *input = NULL;
    const struct flag flags[] = {
        {"request", 'X', "METHOD", "GET, or POST with a body", .text = &plan->request.method},
        {"header", 'H', "LINE", "'Name: value', or @FILE of such lines", .each = add_header},
        {"data", 'd', "DATA", "a form body, or @FILE without its line breaks", .each = add_data},
        {"data-binary", 0, "DATA", "a body, or @FILE as it is", .each = add_binary},
        {"data-raw", 0, "DATA", "a body, even if it starts with @", .each = add_raw},
        {"json", 0, "DATA", "a JSON body, or @FILE", .each = add_json},
        {"user", 'u', "USER:PASSWORD", "Basic authentication", .text = &fetch->user},
        {"user-agent", 'A', "NAME", "the User-Agent header", .text = &fetch->agent},
        {"output", 'o', "FILE", "write there; once for all URLs, or once for each", .each = add_output},
        {"include", 'i', NULL, "print each response's headers too", .on = &plan->include},
        {"head", 'I', NULL, "send HEAD, and print the headers", .on = &fetch->head},
        {"fail", 'f', NULL, "print no body for an HTTP error", .on = &plan->fail},
        {"location", 'L', NULL, "follow redirects", .on = &options->follow_redirects},
        {"compressed", 0, NULL, "ask for a compressed body", .on = &options->compressed},
        {"input", 0, "FILE", "more URLs, one on a line; - is standard input", .text = &input},
        {"parallel", 0, "N", "URLs to fetch at once (1)", .text = &fetch->parallel},
        {"paginate", 0, NULL, "follow Link: rel=\"next\"", .on = &plan->paginate},
        {"max-time", 'm', "SECONDS", "for each request, with its waits and retries",
         .text = &fetch->max_time},
        {"connect-timeout", 0, "SECONDS", "for each connection (30)", .text = &fetch->connect_timeout},
        PACING_FLAGS(&fetch->pacing),
        {"show-error", 'S', NULL, "with -s, still print errors", .on = &plan->show_errors},
        {0},
    };
    const struct syntax syntax = {
        .usage = "fetch [OPTIONS] URL...",
        .about = "Like curl, but stays within the API's rate limit, together with your other processes.",
        .flags = flags,
        .most = INT_MAX,
        .epilogue = "Example: weir fetch -H \"Authorization: Bearer $KEY\" --parallel 8 --input urls.txt\n\n"
                    "Exits with 0, with 22 for an HTTP error, and otherwise with curl's codes.",
        .context = fetch,
    };
    const struct operands operands = args_parse(&syntax, argc, argv);
    plan_urls(fetch, operands, input);
}

int fetch_command(int argc, char **argv)
{
    struct fetch fetch = {.parallel = "1", .max_time = "0", .connect_timeout = "0"};
    read_command_line(&fetch, argc, argv);
    plan_headers(&fetch);
    plan_rest(&fetch);
    stop_catch_signals();
    const int status = batch_run(&fetch.plan);
    buf_fini(&fetch.lines);
    buf_fini(&fetch.body);
    urls_fini(&fetch.urls);
    buf_fini(&fetch.outputs);
    stop_obey();
    return status;
}
