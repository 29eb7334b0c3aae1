#include "capacity/report.h"

#include <endian.h>

enum { VERSION = 1 };

/* Numbers are little-endian. */
struct __attribute__((packed)) stored_head {
    uint8_t version, set_auto_limit;
    uint32_t running, waiting, auto_limit, auto_epoch, shed;
    uint64_t credit_ns;
};

struct __attribute__((packed)) stored_tenant {
    uint64_t id;
    uint32_t weight, demand;
};

void report_put_head(struct buf *out, struct report_head head)
{
    const struct stored_head stored = {.version = VERSION,
                                       .set_auto_limit = head.set_auto_limit,
                                       .running = htole32(head.running),
                                       .waiting = htole32(head.waiting),
                                       .auto_limit = htole32(head.auto_limit),
                                       .auto_epoch = htole32(head.auto_epoch),
                                       .shed = htole32(head.shed),
                                       .credit_ns = htole64((uint64_t)head.credit_ns)};
    buf_add(out, (struct span){(const char *)&stored, sizeof stored});
}

void report_put_tenant(struct buf *out, struct report_tenant tenant)
{
    const struct stored_tenant stored = {htole64(tenant.id), htole32(tenant.weight), htole32(tenant.demand)};
    buf_add(out, (struct span){(const char *)&stored, sizeof stored});
}

static bool take(struct span *bytes, void *into, size_t size)
{
    if (bytes->len < size)
        return false;
    memcpy(into, bytes->ptr, size);
    *bytes = span_skip(*bytes, size);
    return true;
}

bool report_take_head(struct span *bytes, struct report_head *head)
{
    struct stored_head stored;
    if (!take(bytes, &stored, sizeof stored) || stored.version != VERSION ||
        bytes->len > (REPORT_MOST_TENANTS + 1) * sizeof(struct stored_tenant))
        return false;
    *head = (struct report_head){.running = le32toh(stored.running),
                                 .waiting = le32toh(stored.waiting),
                                 .auto_limit = le32toh(stored.auto_limit),
                                 .auto_epoch = le32toh(stored.auto_epoch),
                                 .shed = le32toh(stored.shed),
                                 .set_auto_limit = stored.set_auto_limit,
                                 .credit_ns = (int64_t)le64toh(stored.credit_ns)};
    return true;
}

bool report_take_tenant(struct span *bytes, struct report_tenant *tenant)
{
    struct stored_tenant stored;
    if (!take(bytes, &stored, sizeof stored))
        return false;
    *tenant = (struct report_tenant){le64toh(stored.id), le32toh(stored.weight), le32toh(stored.demand)};
    return tenant->weight > 0 && tenant->demand > 0;
}
