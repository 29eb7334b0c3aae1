/* weir pace: a local base URL in front of somebody else's API. */
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/pacing.h"
#include "pace/relay.h"

static void print_notice(void *context, const char *text)
{
    (void)context;
    cli_fail(0, "%s", text);
}

static void read_command_line(struct relay *relay, int argc, char **argv)
{
    struct pacing_flags pacing = {0};
    const char *upstream = NULL, *listen = "127.0.0.1:9000", *max_wait = "5min";
    const struct flag flags[] = {
        {"upstream", 0, "URL", "the API, such as https://api.example.com", .text = &upstream},
        {"listen", 0, "ADDRESS", "where programs call instead (127.0.0.1:9000)", .text = &listen},
        {"max-wait", 0, "SECONDS", "answer 429 rather than hold a request longer (300)", .text = &max_wait},
        PACING_FLAGS(&pacing),
        {0},
    };
    args_parse(
        &(struct syntax){.usage = "pace --upstream URL [OPTIONS]",
                         .about = "Forwards requests to an API no faster than it allows, and retries them.\n"
                                  "Give your programs its address as their base URL.",
                         .flags = flags},
        argc, argv);
    pacing_finish(&pacing);
    struct error error;
    if (!upstream)
        exit(cli_fail(EXIT_MISTAKE, "name the API, as in weir pace --upstream https://api.example.com"));
    if (url_init(&relay->url, NULL, span_of(upstream), &error) ||
        !origin_parse(span_of(upstream), &relay->origin, &error))
        exit(cli_fail(EXIT_MISTAKE, "--upstream: %s", error.text));
    if (!endpoint_parse(span_of(listen), 0, &relay->listen, &error))
        exit(cli_fail(EXIT_MISTAKE, "--listen: %s", error.text));
    if (!endpoint_is_local(&relay->listen))
        cli_fail(
            0,
            "warning: weir pace has no authentication, so whoever can reach %s can call the API through it",
            listen);
    relay->max_wait_ns = pacing_milliseconds("--max-wait", max_wait) * NS_PER_MS;
    relay->options = pacing.options;
    relay->terms = pacing.terms;
    relay->options.on_notice = pacing.silent ? NULL : print_notice;
    relay->origin.keep_host = false;
    relay->origin.verify = !pacing.options.insecure;
    relay->origin.ca_file = pacing.options.ca_file;
}

int pace_command(int argc, char **argv)
{
    struct relay relay = {0};
    struct error error;
    read_command_line(&relay, argc, argv);
    const bool served = pace_serve(&relay, &error);
    url_fini(&relay.url);
    return served ? 0 : cli_fail(1, "%s", error.text);
}
