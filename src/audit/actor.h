/* Who makes a change. */
#pragma once

#include "base/span.h"

enum { ACTOR_TEXT_SIZE = 72 };

struct audit_actor {
    const char *via;                 /* "api", "command", "signal" or "start" */
    char name[ACTOR_TEXT_SIZE];      /* of the admin token or the system user; empty if it cannot be known */
    char from[ACTOR_TEXT_SIZE];      /* the client's address, or this machine's name */
    char sudo_user[ACTOR_TEXT_SIZE]; /* as the command's environment has it; may be empty */
};

/* Someone who has shown the admin token of that name. */
struct audit_actor audit_api_actor(struct span token_name, struct span address);

/* Someone on this machine. */
struct audit_actor audit_local_actor(const char *via, struct span user, struct span sudo_user);

/* Whoever runs this process. */
struct audit_actor audit_own_actor(const char *via);
