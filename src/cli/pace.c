/* weir pace: a local base URL in front of somebody else's API. */
#include <stdlib.h>

#include "base/file.h"
#include "base/json_reader.h"
#include "cli/commands.h"
#include "cli/pacing.h"
#include "pace/front.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

enum { MOST_TOKEN_BYTES = 1024 };

struct pace_flags {
    struct pacing_flags pacing;
    const char *upstreams[MOST_RELAYS];
    size_t upstream_count;
    const char *listen, *max_wait, *token_file;
    struct buf token;
    struct child child;
};

static void print_notice(void *context, const char *text)
{
    (void)context;
    cli_fail(0, "%s", text);
}

static void add_upstream(void *context, const char *value)
{
    struct pace_flags *flags = context;
    for (size_t i = 0; i < flags->upstream_count; i++)
        if (strcmp(flags->upstreams[i], value) == 0)
            return;
    if (flags->upstream_count == MOST_RELAYS)
        exit(cli_fail(EXIT_MISTAKE, "--upstream may be given %d times at most", MOST_RELAYS));
    flags->upstreams[flags->upstream_count++] = value;
}

static void add_variable(void *context, const char *value)
{
    struct child *child = &((struct pace_flags *)context)->child;
    struct span path = span_of(value);
    const struct span name = span_cut(&path, '=');
    if (!name.len || strspn(value, NAME_CHARACTERS) != name.len || span_contains(path, "://"))
        exit(cli_fail(EXIT_MISTAKE,
                      "--env takes a variable's name, as in --env OPENAI_BASE_URL, or VAR=NAME"));
    if (child->variable_count == MOST_VARIABLES)
        exit(cli_fail(EXIT_MISTAKE, "--env may be given %d times at most", MOST_VARIABLES));
    child->variables[child->variable_count++] =
        (struct variable){name, span_skip(path, span_starts(path, SPAN("/")))};
}

static void plan_relay(struct relay *relay, const char *upstream, const struct pace_flags *flags)
{
    const size_t name_len = strspn(upstream, NAME_CHARACTERS "-.");
    struct span url = span_of(upstream);
    struct error error;
    if (name_len && upstream[name_len] == '=' && upstream[0] != '.')
        relay->name = span_cut(&url, '=');
    if (!relay->name.len && flags->upstream_count > 1)
        exit(cli_fail(EXIT_MISTAKE, "only one value may be given for --upstream, unless each is NAME=URL"));
    if (url_init(&relay->url, NULL, url, &error) || !origin_parse(url, &relay->origin, &error))
        exit(cli_fail(EXIT_MISTAKE, "--upstream: %s", error.text));
    relay->max_wait_ns = pacing_milliseconds("--max-wait", flags->max_wait) * NS_PER_MS;
    relay->options = flags->pacing.options;
    relay->terms = flags->pacing.terms;
    relay->terms.base = span_of(relay->origin.prefix);
    relay->terms.name = relay->name;
    relay->options.on_notice = flags->pacing.silent ? NULL : print_notice;
    relay->origin.keep_host = false;
    relay->origin.verify = !relay->options.insecure;
    relay->origin.ca_file = relay->options.ca_file;
    const char *bundle = getenv("CURL_CA_BUNDLE"); /* OpenSSL itself reads SSL_CERT_FILE */
    if (!relay->origin.ca_file && bundle && *bundle)
        relay->origin.ca_file = bundle;
}

static const struct relay *relay_named(const struct front *front, struct span name)
{
    for (size_t i = 0; i < front->relay_count; i++)
        if (span_equal(front->relays[i].name, name))
            return &front->relays[i];
    return NULL;
}

static void plan_relays(struct front *front, const struct pace_flags *flags)
{
    if (!flags->upstream_count)
        exit(cli_fail(EXIT_MISTAKE, "name the API, as in weir pace --upstream https://api.example.com"));
    front->relays = calloc(flags->upstream_count, sizeof *front->relays);
    if (!front->relays)
        exit(cli_fail(1, "out of memory"));
    while (front->relay_count < flags->upstream_count) {
        struct relay *relay = &front->relays[front->relay_count];
        plan_relay(relay, flags->upstreams[front->relay_count++], flags);
        if (relay_named(front, relay->name) != relay)
            exit(cli_fail(EXIT_MISTAKE, "--upstream: two APIs are named %.*s", SPAN_ARG(relay->name)));
    }
}

static void plan_child(struct front *front, struct child *child)
{
    if (!child->argv != !child->variable_count)
        exit(cli_fail(EXIT_MISTAKE,
                      "--env and a command go together, as in --env OPENAI_BASE_URL -- python job.py"));
    if (child->argv && front->listen.is_unix)
        exit(cli_fail(EXIT_MISTAKE, "a command needs a URL, so --listen cannot be a Unix socket"));
    front->child = child->argv ? child : NULL;
    for (struct variable *it = child->variables; it < child->variables + child->variable_count; it++) {
        if (!it->path.len && front->relay_count == 1)
            it->path = front->relays->name;
        struct span rest = it->path;
        const struct span name = span_cut(&rest, '/');
        if (name.len && front->relays->name.len && !relay_named(front, name))
            exit(cli_fail(EXIT_MISTAKE, "--env: no --upstream is named %.*s", SPAN_ARG(name)));
    }
}

static struct span read_token(const char *path, struct buf *text)
{
    struct error error;
    if (!file_read(path, MOST_TOKEN_BYTES, text, &error))
        exit(cli_fail(EXIT_MISTAKE, "--token-file: %s", error.text));
    struct span token = json_without_bom(buf_span(text));
    while (token.len && (token.ptr[token.len - 1] == '\n' || token.ptr[token.len - 1] == '\r'))
        token.len--;
    token = span_trim(token);
    bool plain = token.len;
    for (size_t i = 0; i < token.len; i++)
        plain &= token.ptr[i] > ' ' && token.ptr[i] <= '~';
    if (!plain)
        exit(cli_fail(EXIT_MISTAKE,
                      "--token-file: %s must hold one word, such as `openssl rand -hex 24` prints", path));
    return token;
}

static void plan_listener(struct front *front, struct pace_flags *flags)
{
    struct error error;
    if (!endpoint_parse(span_of(flags->listen ? flags->listen : "127.0.0.1:9000"), 0, &front->listen, &error))
        exit(cli_fail(EXIT_MISTAKE, "--listen: %s", error.text));
    if (!flags->listen && flags->child.argv)
        front->listen.port = 0;
    if (flags->token_file)
        front->token = read_token(flags->token_file, &flags->token);
    else if (!endpoint_is_local(&front->listen))
        exit(cli_fail(EXIT_MISTAKE,
                      "whoever can reach %s could call the API from this machine; give --token-file "
                      "FILE, or listen on loopback",
                      flags->listen));
}

static void read_command_line(struct pace_flags *pace, int argc, char **argv)
{
    const struct flag flags[] = {
        {"upstream", 0, "[NAME=]URL", "the API; or each of several, under /NAME/", .each = add_upstream},
        {"listen", 0, "ADDRESS", "where programs call instead (127.0.0.1:9000)", .text = &pace->listen},
        {"env", 0, "VAR[=NAME]", "give the command its base URL in this variable", .each = add_variable},
        {"token-file", 0, "FILE", "the token that callers must send; required off loopback",
         .text = &pace->token_file},
        {"max-wait", 0, "SECONDS", "answer 429 rather than hold a request longer (300)",
         .text = &pace->max_wait},
        PACING_FLAGS(&pace->pacing),
        {0},
    };
    int own = 0;
    while (own < argc && strcmp(argv[own], "--") != 0)
        own++;
    if (own + 1 < argc)
        pace->child.argv = argv + own + 1;
    args_parse(
        &(struct syntax){
            .usage = "pace --upstream URL [OPTIONS] [-- COMMAND]",
            .about = "Forwards requests to an API no faster than it allows, and retries them.\n"
                     "Give your programs its address as their base URL.",
            .flags = flags,
            .epilogue = "Example: weir pace --upstream https://api.openai.com/v1 --env OPENAI_BASE_URL "
                        "-- python job.py\n\nWith a command, it ends when that does, and with its status.",
            .context = pace},
        own, argv);
    pacing_finish(&pace->pacing);
}

int pace_command(int argc, char **argv)
{
    struct pace_flags flags = {.max_wait = "5min"};
    struct front front = {0};
    struct error error;
    read_command_line(&flags, argc, argv);
    plan_relays(&front, &flags);
    plan_listener(&front, &flags);
    plan_child(&front, &flags.child);
    const bool served = pace_serve(&front, &error);
    for (size_t i = 0; i < front.relay_count; i++)
        url_fini(&front.relays[i].url);
    free(front.relays);
    buf_fini(&flags.token);
    return served ? child_pass_on_end(&flags.child) : cli_fail(MAX(flags.child.status, 1), "%s", error.text);
}
