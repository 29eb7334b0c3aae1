/* Times the upstream's answer, and gives up the request's seat when the upstream is done with it. */
#include "base/hash.h"
#include "gateway/filters/filter.h"

static bool applies(const struct transaction *txn)
{
    return txn->has_seat;
}

static bool has_digit(struct span segment)
{
    for (size_t i = 0; i < segment.len; i++)
        if (segment.ptr[i] >= '0' && segment.ptr[i] <= '9')
            return true;
    return false;
}

/* A hash that requests of a like cost share: segments with a digit are taken for ids. */
static uint64_t endpoint_of(const struct http_head *request, unsigned status)
{
    enum { SEGMENTS = 6 };
    if (status == 503 || status == 429)
        return ENDPOINT_SHED;
    if (status >= 500)
        return ENDPOINT_FAILED;
    uint64_t hash = hash_span(request->method_text, hash_seed + status / 100);
    struct span path = request->path;
    for (size_t i = 0; i < SEGMENTS && path.len; i++) {
        const struct span segment = span_cut(&path, '/');
        hash = hash_span(has_digit(segment) ? SPAN("0") : segment, hash);
    }
    return MAX(hash, ENDPOINT_LEAST);
}

static void leave(struct transaction *txn)
{
    if (txn->has_seat)
        transaction_leave_seat(txn);
}

static void on_head(struct transaction *txn, const struct http_head *head)
{
    seat_answered(&txn->seat, endpoint_of(txn->decision.request, head->status));
    if (head->status == 101)
        leave(txn);
    filter_after(txn, FILTER_SEAT)->head(txn, head);
}

static void on_body(struct transaction *txn, struct span piece)
{
    filter_after(txn, FILTER_SEAT)->body(txn, piece);
}

static void on_end(struct transaction *txn, struct span trailers)
{
    leave(txn);
    filter_after(txn, FILTER_SEAT)->end(txn, trailers);
}

static void on_failed(struct transaction *txn, enum problem problem)
{
    leave(txn);
    filter_after(txn, FILTER_SEAT)->failed(txn, problem);
}

const struct filter seat_filter = {applies, on_head, on_body, on_end, on_failed};
