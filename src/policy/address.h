/* Finds a client's address behind proxies, in the header that `address_from` names. */
#pragma once

#include "config/config.h"
#include "http/message.h"

bool address_trusted(const struct config *config, const struct ip *address);

struct hop {
    struct ip address;
    struct span scheme; /* "http" or "https" if Forwarded says which this hop used; else empty */
};

/* For a request from a trusted `peer`: the rightmost entry that is not itself trusted. Where the entries run
 * out, or one is not an address, it is the last hop that was. */
struct hop address_behind(const struct config *config, const struct ip *peer,
                          const struct http_head *request);

/* Whether the request has the header at all. */
bool address_is_given(const struct config *config, const struct http_head *request);
