/* Signs in the traffic that a setting is wrong. Each is logged once in the life of the process. */
#pragma once

#include "base/digest.h"
#include "config/config.h"
#include "proxy/exchange.h"

/* The fields in which proxies pass on a client's address. */
#define ADDRESS_FIELDS                                                                                       \
    (FIELD_BIT(FIELD_X_FORWARDED_FOR) | FIELD_BIT(FIELD_FORWARDED) | FIELD_BIT(FIELD_X_REAL_IP) |            \
     FIELD_BIT(FIELD_CLIENT_ADDRESS))

/* For a request with one of those, or from a trusted peer: the peer is private but not trusted, or it names
 * the client only in a field other than that of `address_from`. */
void warn_about_proxy(const struct config *config, const struct http_head *request, const struct peer *peer,
                      bool trusted);

void warn_about_missing_proxy_header(const struct peer *peer);

/* A credential that is no issued key was counted by address. It takes about ten different ones to be logged.
 */
void warn_about_unknown_credential(const struct digest *credential);

/* /forward-auth was asked without this header. A proxy may not show the 400 that says so. */
void warn_about_missing_header(const char *header);
