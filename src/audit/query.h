/* Reading the audit trail, for both `weir audit` and the admin API. */
#pragma once

#include "audit/entry.h"

enum { AUDIT_PAGE_MOST = 1000 };

/* As a user wrote them. NULL matches anything. */
struct audit_query {
    const char *actor, *target;
    const char *action;    /* "key.create", or "key" for all of a key's */
    const char *search;    /* anywhere in the entry, in any letter case */
    const char *from, *to; /* a date, an RFC 3339 time or Unix seconds; `to` itself is left out */
    const char *cursor;    /* the "next" of the page before */
    size_t limit;          /* 1 to AUDIT_PAGE_MOST */
};

/* One page, newest first: {"entries": [...], "next": CURSOR | null}. It blocks. */
enum key_result audit_list(struct trail *trail, const struct audit_query *query, json_t **json,
                           struct error *error);
