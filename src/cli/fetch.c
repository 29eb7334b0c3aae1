/* weir fetch: curl's command line, turned into a batch of URLs or a job with results. */
#include <limits.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/fetch/bulk.h"
#include "cli/fetch/message.h"
#include "cli/fetch/stop.h"
#include "cli/fetch/write_out.h"
#include "cli/pacing.h"

struct fetch {
    struct pacing_flags pacing;
    struct message message;
    struct batch_plan plan;
    struct operands operands;
    const char *input, *requests, *results, *base, *next, *items, *write_out, *cert;
    const char *parallel, *max_time, *connect_timeout;
    struct buf outputs, cert_parts;
    struct urls urls;
    struct source source;
};

static _Noreturn void refuse(const char *mistake)
{
    exit(cli_fail(EXIT_MISTAKE, "%s", mistake));
}

static void add_output(void *context, const char *value)
{
    buf_add(&((struct fetch *)context)->outputs, (struct span){(const char *)&value, sizeof value});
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

static void open_source(struct fetch *fetch)
{
    const char *path = fetch->requests ? fetch->requests : fetch->input;
    struct error error;
    fetch->source.json = fetch->requests;
    fetch->source.base = span_of(fetch->base);
    if (path ? !source_open(&fetch->source, path, &error)
             : !source_open_words(&fetch->source, fetch->operands.at, (size_t)fetch->operands.count, &error))
        exit(cli_fail(CURLE_READ_ERROR, "%s", error.text));
}

static void read_urls(struct fetch *fetch)
{
    struct entry entry = {0};
    struct error error;
    for (int i = 0; i < fetch->operands.count; i++) {
        if (!entry_of_url(&entry, urls_trim(span_of(fetch->operands.at[i])), fetch->source.query, &error))
            exit(cli_fail(CURLE_OUT_OF_MEMORY, "%s", error.text));
        urls_add(&fetch->urls, entry.url);
    }
    if (fetch->input)
        open_source(fetch);
    while (fetch->input && source_next(&fetch->source, &entry))
        urls_add(&fetch->urls, entry.url);
    buf_fini(&entry.text);
    if (*fetch->source.lines.error.text)
        exit(cli_fail(CURLE_URL_MALFORMAT, "%s", fetch->source.lines.error.text));
}

static int run_batch(struct fetch *fetch)
{
    struct batch_plan *plan = &fetch->plan;
    read_urls(fetch);
    if (!fetch->urls.count && !fetch->pacing.silent)
        cli_fail(0, "%s lists no URLs, so there is nothing to fetch", fetch->input);
    plan->urls = &fetch->urls;
    plan->outputs = (const char *const *)(void *)fetch->outputs.ptr;
    plan->output_count = fetch->outputs.len / sizeof *plan->outputs;
    if (plan->output_count > 1 && plan->output_count != fetch->urls.count)
        refuse("give -o once for all the URLs, or once for each");
    refuse_repeated_outputs(fetch);
    if (fetch->urls.packed.failed || fetch->outputs.failed)
        return cli_fail(CURLE_OUT_OF_MEMORY, "out of memory");
    return batch_run(plan);
}

static int run_job(struct fetch *fetch)
{
    const struct batch_plan *plan = &fetch->plan;
    if (!!fetch->requests + !!fetch->input + !!fetch->operands.count > 1)
        refuse("a job takes one of --requests FILE, --input FILE and URLs");
    if (fetch->outputs.len || plan->paginate || fetch->items || fetch->write_out)
        refuse("-o, -w, --paginate, --next and --items cannot go with --requests or --results");
    for (size_t i = 0; i < plan->request.header_count; i++)
        if (http_field_id(span_of(plan->request.headers[i].name)) == FIELD_IDEMPOTENCY_KEY)
            refuse("every line would have the same Idempotency-Key; --idempotent gives each its own");
    open_source(fetch);
    return bulk_run(plan, &fetch->source, fetch->results ? fetch->results : "-");
}

/* FILE or FILE:PASSWORD, with "\:" for a colon in the file's name. */
static void plan_cert(struct fetch *fetch)
{
    const char *rest = fetch->cert;
    for (; *rest && *rest != ':'; rest++) {
        rest += rest[0] == '\\' && (rest[1] == ':' || rest[1] == '\\');
        buf_add_char(&fetch->cert_parts, *rest);
    }
    fetch->plan.transport.cert = buf_text(&fetch->cert_parts);
    fetch->plan.transport.key_password = *rest ? rest + 1 : NULL;
}

static void plan_base(struct fetch *fetch)
{
    const struct span base = span_of(fetch->base);
    if (!fetch->requests)
        refuse("--base is for the paths in a file of --requests");
    if (urls_fault(base) || span_has_any(base, "?#"))
        refuse("--base takes a URL without a query, such as https://api.example.com");
    fetch->plan.terms.base = span_skip(base, urls_origin(base).len);
}

static void make_plan(struct fetch *fetch)
{
    struct batch_plan *plan = &fetch->plan;
    struct error error;
    if (!fetch->input && !fetch->requests && !fetch->operands.count)
        refuse("give a URL, --input FILE or --requests FILE; --help lists the options");
    pacing_finish(&fetch->pacing);
    plan->options = fetch->pacing.options;
    plan->terms = fetch->pacing.terms;
    plan->silent = fetch->pacing.silent;
    plan->parallel = fetch->parallel ? pacing_number("--parallel", fetch->parallel, 1, MOST_PARALLEL)
                                     : MIN(MAX(plan->terms.concurrency, 1), MOST_PARALLEL);
    plan->options.max_time_ms = pacing_milliseconds("--max-time", fetch->max_time);
    plan->options.connect_timeout_ms = pacing_milliseconds("--connect-timeout", fetch->connect_timeout);
    plan->include |= fetch->message.head;
    plan->paginate |= fetch->next != NULL;
    message_finish(&fetch->message, &plan->request, &fetch->source.query);
    if (fetch->write_out)
        plan->write_out = message_text_or_file(&fetch->message, fetch->write_out);
    if (!paging_parse(&plan->paging, fetch->next, fetch->items, &error) ||
        !write_out_check(plan->write_out, &error))
        refuse(error.text);
    if (fetch->cert)
        plan_cert(fetch);
    if (fetch->base)
        plan_base(fetch);
}

static void read_command_line(struct fetch *fetch, int argc, char **argv)
{
    struct batch_plan *plan = &fetch->plan;
    struct weir_client_options *options = &fetch->pacing.options;
    const struct flag flags[] = {
        MESSAGE_FLAGS(&fetch->message),
        {"output", 'o', "FILE", "write there; once for all URLs, or once for each", .each = add_output},
        {"include", 'i', NULL, "print each response's headers too", .on = &plan->include},
        {"write-out", 'w', "FORMAT", "print this after each URL, such as '%{http_code}'",
         .text = &fetch->write_out},
        {"verbose", 'v', NULL, "show connections and headers, without credentials", .on = &plan->verbose},
        {"fail", 'f', NULL, "print no body for an HTTP error", .on = &plan->fail},
        {"location", 'L', NULL, "follow redirects", .on = &options->follow_redirects},
        {"compressed", 0, NULL, "ask for a compressed body", .on = &options->compressed},
        {"input", 0, "FILE", "more URLs, one on a line; - is standard input", .text = &fetch->input},
        {"requests", 0, "FILE", "JSON lines with url, and id, method, headers, json or body",
         .text = &fetch->requests},
        {"results", 0, "FILE", "a JSON line for each answer; the same command resumes",
         .text = &fetch->results},
        {"base", 0, "URL", "goes before the paths in --requests", .text = &fetch->base},
        {"parallel", 0, "N", "requests to send at once (1)", .text = &fetch->parallel},
        {"paginate", 0, NULL, "follow Link: rel=\"next\", or --next", .on = &plan->paginate},
        {"next", 0, "[NAME=]PATH", "a cursor or URL in the body, such as 'cursor=.next_cursor'",
         .text = &fetch->next},
        {"items", 0, "PATH", "print each item of this array on a line, such as .data", .text = &fetch->items},
        {"max-time", 'm', "SECONDS", "for each request, with its waits and retries",
         .text = &fetch->max_time},
        {"connect-timeout", 0, "SECONDS", "for each connection (30)", .text = &fetch->connect_timeout},
        {"proxy", 'x', "URL", "go through this proxy", .text = &plan->transport.proxy},
        {"proxy-user", 'U', "USER:PASSWORD", "for the proxy", .text = &plan->transport.proxy_login},
        {"noproxy", 0, "HOSTS", "to reach without a proxy", .text = &plan->transport.no_proxy},
        {"cert", 'E', "FILE", "a client certificate, with :PASSWORD if it has one", .text = &fetch->cert},
        {"key", 0, "FILE", "its private key, if that is apart", .text = &plan->transport.key},
        PACING_FLAGS(&fetch->pacing),
        {"show-error", 'S', NULL, "with -s, still print errors", .on = &plan->show_errors},
        {0},
    };
    const struct syntax syntax = {
        .usage = "fetch [OPTIONS] URL...",
        .about = "Like curl, but stays within the API's rate limit, together with your other processes.",
        .flags = flags,
        .most = INT_MAX,
        .epilogue = "Examples:\n"
                    "  weir fetch -H \"Authorization: Bearer $KEY\" --parallel 8 --input urls.txt\n"
                    "  weir fetch --requests in.jsonl --results out.jsonl --idempotent --parallel 8\n"
                    "  weir fetch --paginate --next 'cursor=.next_cursor' --items .data URL\n\n"
                    "Exits with 0, with 22 for an HTTP error, and otherwise with curl's codes.",
        .context = fetch,
    };
    fetch->operands = args_parse(&syntax, argc, argv);
}

int fetch_command(int argc, char **argv)
{
    struct fetch fetch = {.max_time = "0", .connect_timeout = "0"};
    libcurl_keep_spare_blocks();
    read_command_line(&fetch, argc, argv);
    make_plan(&fetch);
    const int status = fetch.requests || fetch.results ? run_job(&fetch) : run_batch(&fetch);
    message_fini(&fetch.message);
    source_fini(&fetch.source);
    urls_fini(&fetch.urls);
    buf_fini(&fetch.outputs);
    buf_fini(&fetch.cert_parts);
    stop_obey();
    return status;
}
