/* All that routes are matched by. The caller and the body are found only where a condition asks for them, so
 * a request may be matched more than once, each time with more facts. */
#pragma once

#include "config/condition.h"
#include "http/message.h"

enum body_state {
    BODY_STATE_UNREAD,
    BODY_STATE_WHOLE,
    BODY_STATE_UNKNOWABLE, /* too large, or kept by the proxy that asks */
};

struct caller;
struct values;

/* How to ask about a caller, which is policy's. */
struct caller_ops {
    void (*read)(const struct caller *caller, const struct variable *variable, struct values *values);
    bool (*has_scope)(const struct caller *caller, const struct route *route);
};

/* The conditions that a request met, among those on values that the access log leaves out. */
struct condition_notes {
    bool are_given; /* by that log, so they are read and not written */
    uint8_t count;
    struct condition_note {
        uint32_t id;
        uint8_t truth; /* enum truth */
    } at[16];
};

struct request_facts {
    const struct http_head *request;
    const struct ip *address;
    const struct caller *caller; /* NULL until it is known */
    const struct caller_ops *caller_ops;
    struct condition_notes *notes; /* may be NULL */
    struct span body;              /* if BODY_STATE_WHOLE */
    unsigned body_methods;         /* the overrides found in the body */
    enum body_state body_state;
    bool is_proxied;      /* it comes from a trusted proxy */
    bool is_described;    /* by a proxy that asks /forward-auth */
    bool host_is_clients; /* that proxy passes on the client's Host, and leaves X-Forwarded-Host alone */
};
