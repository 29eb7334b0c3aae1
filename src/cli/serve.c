#include <stdio.h>

#include "cli/commands.h"
#include "cli/settings.h"
#include "gateway/server.h"
#include "gateway/systemd.h"

static void print_url(const char *label, const char *scheme, const struct endpoint *endpoint,
                      const char *path)
{
    char text[ENDPOINT_TEXT_SIZE];
    if (endpoint->is_unix)
        printf("  %-10s %s\n", label, endpoint_format(endpoint, text));
    else
        printf("  %-10s %s://%s%s\n", label, scheme, endpoint_format(endpoint, text), path);
}

static void print_listeners(const struct server *server, enum listener_kind kind, const char *label)
{
    for (const struct server_listener *listener = server->listeners.at; listener->open; listener++)
        if (listener->kind == kind)
            print_url(label, listener->secure ? "https" : "http", &listener->endpoint, "");
}

static void announce(const struct server *server)
{
    const struct config *config = server->loaded->config;
    printf("Weir " WEIR_VERSION " is running with %zu worker%s%s.\n", server->worker_count,
           server->worker_count == 1 ? "" : "s", config->shadow ? ", and every limit in shadow" : "");
    print_listeners(server, LISTENER_GATEWAY, "gateway");
    for (size_t i = 0; config->upstream && i < config->upstream->count; i++) {
        const struct origin *origin = &config->upstream->origins[i];
        const char *cleartext = origin->http2 ? "h2c" : "http";
        print_url("upstream", origin->tls ? "https" : cleartext, &origin->endpoint, origin->prefix);
    }
    print_listeners(server, LISTENER_DECISIONS, "decisions");
    print_listeners(server, LISTENER_ADMIN, "dashboard");
    printf("  %-10s %s\n", "data", config->data_dir);
    fflush(stdout);
    clearerr(stdout); /* a gateway that could not say this has still done its job */
}

int serve_command(int argc, char **argv)
{
    struct config_source source = {.to_serve = true};
    const struct flag flags[] = {SERVE_FLAGS(&source), {0}};
    const struct syntax syntax = {
        .usage = "serve [--upstream URL] [-c FILE]",
        .about = "Runs the gateway in front of an API. Flags override the file.\n"
                 "SIGHUP reloads the file. SIGTERM and Ctrl-C finish the requests under way, save and exit.",
        .flags = flags,
        .epilogue = "Example:\n"
                    "  weir serve --upstream http://127.0.0.1:3000\n"
                    "  weir key create     # in another terminal, in the same folder\n"
                    "  weir dashboard      # prints a link that signs you in",
    };
    args_parse(&syntax, argc, argv);
    struct config *config = settings_load(&source);
    struct error error;
    bool mistake;
    struct server *server = server_new(&source, config, &mistake, &error);
    if (!server)
        return cli_fail(mistake ? EXIT_MISTAKE : 1, "%s", error.text);
    announce(server);
    systemd_report_ready();
    server_run(server);
    server_free(server);
    return 0;
}
