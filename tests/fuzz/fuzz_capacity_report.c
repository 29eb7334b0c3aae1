/* Whatever other gateways are said to have reported, a gateway never takes more seats than it was given. */
#include <assert.h>

#include "base/clock.h"
#include "capacity/seating.h"
#include "fuzz.h"

enum { SEATS = 8, PEERS = 2 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct seating seating;
    struct ticket tickets[2 * SEATS];
    const struct span bytes = {(const char *)data, size};
    const struct sync_peer peers[PEERS] = {{1, 3, span_take(bytes, size / 2)},
                                           {3, 2, span_skip(bytes, size / 2)}};
    const struct sync_reply reply = {.was_known = true, .held = 3, .peers = peers, .peer_count = PEERS};
    uint64_t now_ns = NS_PER_S;

    seating_init(&seating, now_ns);
    seating_join_fleet(&seating, 2, 1);
    seating_configure(&seating, (struct seating_settings){.seats = SEATS, .wait_ns = NS_PER_S}, now_ns);
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        seating_enter(&seating, &tickets[i], 1 + i % 3, 1, now_ns);
    for (int round = 0; round < 4; round++, now_ns += 100 * NS_PER_MS) {
        assert(seating_begin_sync(&seating, now_ns).seats <= SEATS);
        seating_end_sync(&seating, &reply, now_ns);
        while (seating_next(&seating, now_ns))
            assert(seating.queue.running <= reply.held);
    }
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        seating_leave(&seating, &tickets[i], false, now_ns);
    seating_fini(&seating);
    return 0;
}
