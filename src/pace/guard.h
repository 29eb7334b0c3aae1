/* Refuses two kinds of request. One meant for another host carries that host's credentials. One from a web
 * site's page could use this machine's network access to reach the API. */
#pragma once

#include "http/message.h"
#include "http/origin.h"

enum addressee {
    ADDRESSEE_PROXY, /* the request names weir pace */
    ADDRESSEE_API,   /* it names the upstream, as with curl -x */
    ADDRESSEE_OTHER, /* it names another host */
};

enum addressee guard_addressee(const struct http_head *request, const struct endpoint *listener,
                               const struct origin *api);

/* Whether its target is a whole URL, as it is for a proxy. */
bool guard_has_absolute_target(const struct http_head *request);

/* Whether a browser sent it for a page that came neither from this machine nor from the API. */
bool guard_is_cross_site(const struct http_head *request, const struct origin *api);
