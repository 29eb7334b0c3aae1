/* The readers of each part of a configuration. Unless it says otherwise, a `setting_fn` here reads into a
 * struct config. */
#pragma once

#include "config/reader.h"

/* read_limits.c. Tiers come first, since any limit may name them. */
setting_fn read_tiers;
setting_fn read_tier_choice;                 /* into a const struct tier * */
setting_fn read_common_limits;               /* into a struct limits */
setting_fn read_route_limits;                /* into the struct route, after its match */
setting_fn read_failed_auth, read_preflight; /* into a const struct limit * */
/* The tier of that name. If there is none, the mistake calls it `shown`. */
const struct tier *find_tier(struct reader *r, struct place place, struct span name, struct span shown);
bool list_all_limits(struct reader *r, const struct node *root);

/* read_limit.c: what one limit says. `limit` has its name, and is otherwise zero. */
bool read_limit(struct reader *r, const struct node *node, struct limit *limit);
bool read_allowance(struct reader *r, const struct node *node, const struct limit *limit,
                    struct allowance *allowance);

/* read_routes.c */
setting_fn read_routes;
setting_fn read_cost_header; /* into a struct span */
bool index_routes(struct reader *r, const struct node *root);

/* read_conditions.c: the `when` and `unless` of the route at `node`, after its match. */
bool read_conditions(struct reader *r, const struct node *node, struct route *route);

#define COST_SETTING(to) COUNT_SETTING("cost", to, 0, 1000000000)
#define AUTH_SETTING(to) CHOICE_SETTING("auth", to, "optional, required, upstream")
#define IDEMPOTENCY_SETTING(key, to) CHOICE_SETTING(key, to, "off, optional, required")

/* read_llm.c */
setting_fn read_llm; /* into a const struct llm * */
setting_fn read_prices;
setting_fn read_money;     /* into a uint64_t */
setting_fn read_cost_from; /* into a const struct cost_from * */

#define MAX_BODY_READ_SETTING(to) SIZE_SETTING("max_body_read", to, 1, 1 << 30)
#define TOO_MUCH_MONEY "an amount of money can be at most 1,000,000; count in a larger unit"

/* read_billing.c */
setting_fn read_time_zone; /* into a const struct time_zone * */
setting_fn read_webhook;   /* into a const struct webhook * */
bool read_over_and_notify(struct reader *r, const struct node *map, struct limit *limit);

/* read_set_headers.c */
setting_fn read_set_headers; /* into a struct span */
bool list_secrets(struct reader *r, const struct node *node, struct upstream_group *group);

/* read_network.c */
setting_fn read_listen;
setting_fn read_optional_listener; /* into a const struct listen_address * */
setting_fn read_upstream;          /* into a const struct upstream_group * */
/* Gives the group its index. */
bool add_upstream_group(struct reader *r, const struct node *node, struct upstream_group *group);
bool list_all_upstreams(struct reader *r, const struct node *root);
/* For a URL without TLS: `ca`, `verify` and `server_name` are mistakes, and `scheme` is the remedy. */
bool check_no_tls_settings(struct reader *r, const struct node *map, const char *scheme);
bool check_listeners(struct reader *r, const struct node *root);

/* capacity.c: into the const struct upstream_group * beside it, after the tiers. */
setting_fn read_capacity;

/* read_callers.c */
setting_fn read_key_from, read_trusted_proxies, read_address_from, read_cors_origins;
setting_fn read_header_families; /* into an unsigned */
setting_fn read_support_url;     /* into a const char * */

/* read_admin_tokens.c: after admin_token and decisions_token. */
setting_fn read_admin_tokens;

/* digests.c: after everything else. */
bool list_digests(struct reader *r, const struct node *root);

/* read_jwt.c */
setting_fn read_jwt;

/* read_store.c */
setting_fn read_store; /* into a struct store_settings */

/* coverage.c: mistakes in how routes, costs and limits meet on one request. */
bool check_coverage(struct reader *r, const struct node *root);
