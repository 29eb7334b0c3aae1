#include "audit/actor.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/printable.h"

static void set_text(char field[ACTOR_TEXT_SIZE], struct span bytes)
{
    char text[3 * ACTOR_TEXT_SIZE];
    const char *end = put_printable(text, span_take(bytes, ACTOR_TEXT_SIZE));
    *put_span(field, text_take((struct span){text, (size_t)(end - text)}, ACTOR_TEXT_SIZE - 1)) = '\0';
}

struct audit_actor audit_api_actor(struct span token_name, struct span address)
{
    struct audit_actor actor = {.via = "api"};
    set_text(actor.name, token_name);
    set_text(actor.from, address);
    return actor;
}

struct audit_actor audit_local_actor(const char *via, struct span user, struct span sudo_user)
{
    struct audit_actor actor = {.via = via};
    char host[ACTOR_TEXT_SIZE] = "";
    gethostname(host, sizeof host - 1);
    set_text(actor.name, user);
    set_text(actor.from, span_of(host));
    set_text(actor.sudo_user, sudo_user);
    return actor;
}

struct audit_actor audit_own_actor(const char *via)
{
    struct passwd record, *found = NULL;
    char room[4096];
    getpwuid_r(getuid(), &record, room, sizeof room, &found);
    if (!found) /* as in a container that is given any number */
        snprintf(room, sizeof room, "uid %u", getuid());
    return audit_local_actor(via, span_of(found ? found->pw_name : room), span_of(getenv("SUDO_USER")));
}
