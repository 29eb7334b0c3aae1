/* A worker's dealings with the gates. Whoever frees a seat hands it on, and wakes the worker that gets it. */
#include "base/clock.h"
#include "gateway/capacity/gates.h"

enum { PATROL_MS = 250, STALLED_UNDER_BYTES = 16 << 10 };

static struct seat *seat_of(struct ticket *ticket)
{
    return CONTAINER_OF(ticket, struct seat, ticket);
}

static struct seat *take_arrived(struct mailbox *mailbox)
{
    struct gates *gates = mailbox->wake.data;
    lock_take(&gates->lock);
    struct list *link = list_shift(&mailbox->arrived);
    lock_release(&gates->lock);
    return link ? CONTAINER_OF(link, struct seat, arrived) : NULL;
}

/* A client that sends or reads slowly enough could keep a seat for ever, at no cost to itself. */
static bool must_give_way(struct seat *seat, uint64_t now_ns)
{
    uint64_t bytes;
    if (!seat->hooks->waits_for_client(seat, &bytes) || !seat->moved_ns ||
        bytes - seat->moved_bytes >= STALLED_UNDER_BYTES) {
        seat->moved_ns = now_ns;
        seat->moved_bytes = bytes;
        return false;
    }
    struct gate *gate = seat->gate;
    lock_take(&gate->gates->lock);
    const bool must = seating_must_give_way(&gate->seating, &seat->ticket, now_ns - seat->moved_ns, now_ns);
    lock_release(&gate->gates->lock);
    return must;
}

/* One gives way at a time, as that may be enough. */
static void patrol(uv_timer_t *timer)
{
    struct mailbox *mailbox = CONTAINER_OF(timer, struct mailbox, patrol);
    const uint64_t now_ns = clock_monotonic_ns();
    struct seat *stalled = NULL;
    if (list_empty(&mailbox->running))
        uv_timer_stop(timer);
    LIST_EACH (link, &mailbox->running)
        if (must_give_way(CONTAINER_OF(link, struct seat, link), now_ns))
            stalled = CONTAINER_OF(link, struct seat, link);
    if (stalled)
        stalled->hooks->give_way(stalled);
}

static void note_end_of_wait(struct seat *seat)
{
    struct mailbox *mailbox = seat->mailbox;
    list_remove(&seat->link);
    if (seat->ticket.state != TICKET_RUNNING)
        return;
    seat->moved_ns = 0;
    list_append(&mailbox->running, &seat->link);
    if (!uv_is_active((uv_handle_t *)&mailbox->patrol))
        uv_timer_start(&mailbox->patrol, patrol, PATROL_MS, PATROL_MS);
}

static void on_wake(uv_async_t *wake)
{
    struct mailbox *mailbox = CONTAINER_OF(wake, struct mailbox, wake);
    for (struct seat *seat; (seat = take_arrived(mailbox));) {
        note_end_of_wait(seat);
        seat->hooks->wait_ended(seat);
    }
}

void mailbox_init(struct mailbox *mailbox, uv_loop_t *loop, struct gates *gates)
{
    list_init(&mailbox->arrived);
    list_init(&mailbox->waiting);
    list_init(&mailbox->running);
    uv_timer_init(loop, &mailbox->patrol);
    uv_async_init(loop, &mailbox->wake, on_wake); /* cannot fail: the loop has its eventfd */
    mailbox->wake.data = gates;
}

void mailbox_close(struct mailbox *mailbox)
{
    assert(list_empty(&mailbox->waiting) && list_empty(&mailbox->running));
    uv_close((uv_handle_t *)&mailbox->patrol, NULL);
    uv_close((uv_handle_t *)&mailbox->wake, NULL);
}

/* `asking` is not posted unless it would overtake one that has been. Returns whether it was passed over so.
 */
static bool dispatch(struct gate *gate, const struct seat *asking, uint64_t now_ns)
{
    struct gates *gates = gate->gates;
    bool is_settled = false;
    LOCK_ASSERT_HELD(&gates->lock);
    for (struct ticket *ticket; (ticket = seating_next(&gate->seating, now_ns));) {
        struct seat *seat = seat_of(ticket);
        if (seat == asking && list_empty(&seat->mailbox->arrived)) {
            is_settled = true;
        } else {
            list_append(&seat->mailbox->arrived, &seat->arrived);
            uv_async_send(&seat->mailbox->wake);
        }
    }
    const uint64_t due_ns = MIN(seating_due(&gate->seating), seating_sync_due(&gate->seating));
    if (due_ns < gates->armed_ns) {
        gates->armed_ns = 0;
        uv_async_send(&gates->wake);
    }
    return is_settled;
}

void gate_dispatch(struct gate *gate, uint64_t now_ns)
{
    dispatch(gate, NULL, now_ns);
}

bool seat_ask(struct seat *seat, uint64_t tenant, uint32_t weight)
{
    struct gate *gate = seat->gate;
    list_init(&seat->arrived);
    list_init(&seat->link);
    lock_take(&gate->gates->lock);
    const uint64_t now_ns = clock_monotonic_ns();
    seating_enter(&gate->seating, &seat->ticket, tenant, weight, now_ns);
    const bool is_settled = seat->ticket.state == TICKET_REFUSED || dispatch(gate, seat, now_ns);
    lock_release(&gate->gates->lock);
    if (is_settled)
        note_end_of_wait(seat);
    else
        list_append(&seat->mailbox->waiting, &seat->link);
    return is_settled;
}

void seat_answered(struct seat *seat, uint64_t endpoint)
{
    struct gate *gate = seat->gate;
    lock_take(&gate->gates->lock);
    const uint64_t now_ns = clock_monotonic_ns();
    seating_answered(&gate->seating, &seat->ticket, endpoint, now_ns);
    gate_dispatch(gate, now_ns);
    lock_release(&gate->gates->lock);
}

void seat_leave(struct seat *seat, bool abandoned)
{
    struct gate *gate = seat->gate;
    list_remove(&seat->link);
    lock_take(&gate->gates->lock);
    const uint64_t now_ns = clock_monotonic_ns();
    list_remove(&seat->arrived);
    seating_leave(&gate->seating, &seat->ticket, abandoned, now_ns);
    gate_dispatch(gate, now_ns);
    lock_release(&gate->gates->lock);
}
