#pragma once

#include "config/config.h"

/* Says in plain words where the gateway listens and what each limit allows. No secret is part of it. */
void config_describe(struct buf *out, const struct config *config);

/* The part of that about one limit, without its name: a line for each of its settings. */
void limit_describe(struct buf *out, const struct config *config, const struct limit *limit);

/* Whether `address_from` asks the gateway for what no proxy is trusted to say, and the warning about that. */
#define NO_TRUSTED_PROXIES "address_from has no effect while trusted_proxies is empty; list your proxy there"
bool config_believes_no_proxy(const struct config *config);
