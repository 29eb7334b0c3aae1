#include <stdio.h>

#include "cli/admin_client.h"
#include "cli/commands.h"

static int print_link(struct admin_client *client)
{
    if (client->socket_path.len)
        return cli_fail(EXIT_MISTAKE,
                        "a browser cannot open the socket %s; forward a port to it, and give "
                        "that with --url",
                        buf_text(&client->socket_path));
    /* Browsers send the fragment to no server, so the token stays out of every log. */
    buf_add(&client->base, SPAN("#token="));
    url_add_escaped(&client->base, buf_text(&client->token));
    puts(buf_text(&client->base));
    return 0;
}

int dashboard_command(int argc, char **argv)
{
    struct admin_client client = {0};
    const struct flag flags[] = {ADMIN_FLAGS(&client), {0}};
    const struct syntax syntax = {
        .usage = "dashboard [OPTIONS]",
        .about =
            "Prints a link that opens the dashboard, signed in. It holds the admin token: keep it secret.",
        .flags = flags,
    };
    args_parse(&syntax, argc, argv);
    int status = admin_client_open(&client);
    if (status == 0)
        status = print_link(&client);
    admin_client_fini(&client);
    return status;
}
