/* What a gateway tells the rest of its fleet about one upstream, as bytes for the store. */
#pragma once

#include "base/buf.h"

enum { REPORT_MOST_TENANTS = 128 };

struct report_head {
    uint32_t running, waiting;
    uint32_t auto_limit, auto_epoch; /* the latest epoch's limit is the fleet's */
    uint32_t shed;                   /* a running count of the answers that were shed, which wraps */
    bool set_auto_limit;             /* this gateway began that epoch */
    int64_t credit_ns;               /* of a seat's time, which the fleet owes this gateway */
};

/* The requests that a tenant has at the gateway. Id 0 stands for all tenants that are not listed. */
struct report_tenant {
    uint64_t id;
    uint32_t weight, demand; /* both above 0 */
};

/* A report is a head, and then up to REPORT_MOST_TENANTS + 1 tenants. */
void report_put_head(struct buf *out, struct report_head head);
void report_put_tenant(struct buf *out, struct report_tenant tenant);

/* Each takes its part from the front of `bytes`. False at the end, and for what this version cannot read. */
bool report_take_head(struct span *bytes, struct report_head *head);
bool report_take_tenant(struct span *bytes, struct report_tenant *tenant);
