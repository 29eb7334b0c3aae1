/* Looks up one reading of a request in the tree of routes, and notes what it finds. routes.c chooses the
 * readings. */
#pragma once

#include "routes/conditions.h"
#include "routes/settings.h"

enum { MAX_REMEMBERED = 32 };

struct search {
    const struct config *config;
    struct route_settings *settings;
    struct buf *scratch;
    const struct request_facts *facts;
    struct judge *judge; /* NULL if the tree has no groups */
    size_t work;
    bool overflowed;

    struct span method; /* empty for any uncommon one */
    struct path_reading reading;
    bool is_own;        /* neither the method nor the path is from an override */
    bool is_literal;    /* the reading has no quirk and is no guess, so the path may match as written */
    bool found_new;     /* it matched a pattern that no earlier reading of this method and path did */
    bool names_last;    /* it matched a pattern that spells out its last segment */
    bool has_near_miss; /* another last segment, or none, could match other patterns */
    struct first_routes in_reading, as_written;
    /* None can be called stricter in one reading, so each comes from the most normalised that has it. */
    const struct route *cost_header, *cost_from, *upstream;
    const struct route *upstream_by_body; /* the first that a body which cannot be read might have chosen */
    struct buf doubtful;                  /* pointers to the routes that may or may not match this path */
    const struct path *path;              /* while a group is searched */
    const struct route_entry *first;
    /* The strictest that any route for this path has, whatever its method. */
    enum auth_mode strictest_auth;
    enum idempotency_mode strictest_idempotency;
    uint32_t highest_cost;
    bool any_denies;

    size_t matched_count;
    const struct route_entry *matched[MAX_REMEMBERED];
};

/* Tightens the settings by the routes that `path` matches. A guess counts only if it finds a new one. */
void search_reading(struct search *search, const struct path *path, bool is_guess);

/* Takes the strictest of what `certain` gives alone, and with any one of the doubtful routes that were found
 * from byte `from` on. Several of those together give nothing stricter, as the first of them decides. */
void search_tighten(struct search *search, const struct first_routes *certain, size_t from);
