/* The commands. Each is `int NAME_command(argc, argv)`; argv[0] is its name. */
#pragma once

/* clang-format off */
#define COMMANDS(X) \
    X(serve, "run the gateway in front of an API") \
    X(reload, "have the running gateway read its file again") \
    X(key, "create, import, list, change and revoke API keys") \
    X(account, "list, change, suspend and resume accounts") \
    X(usage, "export statements: what accounts, keys and models spent") \
    X(check, "validate a configuration, and explain its limits") \
    X(simulate, "see whom limits would have refused, from an access log") \
    X(ban, "add, list and lift bans") \
    X(backup, "write everything that is stored to a file, while the gateway runs") \
    X(restore, "fill a store from such a file") \
    X(audit, "list who changed keys, accounts, bans and settings") \
    X(store, "copy a single gateway's data into a shared store") \
    X(dashboard, "print a link that signs in to the usage dashboard") \
    X(top, "watch usage in the terminal") \
    X(fetch, "call an API within its rate limit, like curl") \
    X(pace, "a local proxy that keeps any program within an API's rate limit") \
    X(budget, "show what fetch and pace know to be left, or paused, at each API") \
    X(version, "print the version")
/* clang-format on */

#define X(name, summary) int name##_command(int argc, char **argv);
COMMANDS(X)
#undef X
