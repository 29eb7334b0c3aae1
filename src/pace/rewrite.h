/* Makes the URLs in a response lead back through the proxy. */
#pragma once

#include "client/url.h"
#include "http/message.h"

#define REWRITTEN_FIELDS (FIELD_BIT(FIELD_LINK) | FIELD_BIT(FIELD_LOCATION))

struct rewrite {
    const struct url *upstream;
    struct span prefix;    /* the upstream's path, which the proxy puts before each target */
    struct span target;    /* that the client asked for */
    struct span authority; /* by which the client knows the proxy */
    struct span mount;     /* the path of the client's base URL */
    struct span name;      /* a segment to follow that; or empty */
};

/* Appends the response's REWRITTEN_FIELDS as lines. URLs on other origins stay as they are. */
void rewrite_fields(struct buf *lines, const struct http_head *response, const struct rewrite *rewrite);
