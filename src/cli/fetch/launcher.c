#include "cli/fetch/launcher.h"

#include <assert.h>

#include "base/file.h"
#include "base/hash.h"
#include "cli/fetch/json_path.h"
#include "cli/fetch/urls.h"

/* A shorter wait is the ordinary one, for a first answer or for the next beat of an even pace. */
#define HELD_NS (200 * NS_PER_MS)

enum { MOST_RUNNING = 4096, MOST_PARKED = 4096, MOST_PARKED_BYTES = 16 << 20 };
enum { FILES_PER_URL = 6 }; /* at most: a connection, a name's lookup, a spool and the cache */

void launcher_init(struct launcher *launcher, struct session *session, unsigned parallel, bool has_writes)
{
    *launcher = (struct launcher){.most = MIN(parallel, MAX(file_raise_limit() / FILES_PER_URL, 1))};
    launcher->in_order = has_writes && launcher->most == 1;
    session->most_transfers = launcher->most;
    list_init(&launcher->crowded);
    for (struct lane *lane = launcher->lanes; lane < launcher->lanes + LANES; lane++) {
        list_init(&lane->parked);
        list_init(&lane->link);
    }
}

void launcher_count_held(struct launcher *launcher, const struct session *session)
{
    const uint64_t now_ns = clock_monotonic_ns();
    launcher->held = 0;
    LIST_EACH (link, &session->scheduler.waiting)
        launcher->held += CONTAINER_OF(link, struct paced_request, link)->queued_ns + HELD_NS <= now_ns;
}

static bool has_room(const struct launcher *launcher)
{
    return launcher->running < MIN(launcher->most + launcher->held, MOST_RUNNING);
}

bool launcher_can_park(const struct launcher *launcher)
{
    return launcher->parked < MOST_PARKED && launcher->parked_bytes < MOST_PARKED_BYTES;
}

bool launcher_wants_more(const struct launcher *launcher)
{
    return has_room(launcher) && launcher_can_park(launcher);
}

static size_t number_route(struct launcher *launcher, struct span target)
{
    const struct route_label label = route_label_of(SPAN("GET"), span_cut(&target, '?'), SPAN(""));
    const uint64_t route = hash_span(span_of(label.text), 0);
    for (size_t i = 0; i < launcher->route_count; i++)
        if (launcher->routes[i] == route)
            return i;
    if (launcher->route_count == LANES_PER_HOST)
        return route % LANES_PER_HOST;
    launcher->routes[launcher->route_count] = route;
    return launcher->route_count++;
}

static struct lane *lane_of(struct launcher *launcher, struct span method, struct span url, struct span body)
{
    const struct span origin = urls_origin(url);
    const struct span model = span_contains(body, "\"model\"") ? json_member(body, SPAN("model")) : SPAN("");
    uint64_t hash = hash_span(model, hash_span(origin, 0));
    if (!launcher->in_order) {
        hash += number_route(launcher, span_skip(url, origin.len));
        if (method.len ? !span_equal(method, SPAN("GET"))
                       : body.len > 0) /* writes often have a lower limit */
            hash += LANES_PER_HOST;
    }
    return &launcher->lanes[hash % LANES];
}

void launcher_add(struct launcher *launcher, struct slot *slot, struct span method, struct span url,
                  struct span body)
{
    struct lane *lane = lane_of(launcher, method, url, body);
    *slot = (struct slot){.lane = lane, .bytes = url.len + body.len, .number = launcher->added++};
    if (list_empty(&lane->parked))
        list_append(&launcher->crowded, &lane->link);
    list_append(&lane->parked, &slot->link);
    launcher->parked++;
    launcher->parked_bytes += slot->bytes;
}

static void unpark(struct launcher *launcher, struct slot *slot)
{
    list_remove(&slot->link);
    if (list_empty(&slot->lane->parked))
        list_remove(&slot->lane->link);
    launcher->parked--;
    launcher->parked_bytes -= slot->bytes;
}

struct slot *launcher_take(struct launcher *launcher)
{
    if (!has_room(launcher))
        return NULL;
    struct slot *first = NULL;
    LIST_EACH (link, &launcher->crowded) {
        const struct lane *lane = CONTAINER_OF(link, struct lane, link);
        struct slot *slot = CONTAINER_OF(lane->parked.next, struct slot, link);
        if (lane->running < launcher->most && (!first || slot->number < first->number))
            first = slot;
    }
    if (!first)
        return NULL;
    unpark(launcher, first);
    first->lane->running++;
    launcher->running++;
    return first;
}

void launcher_remove(struct launcher *launcher, struct slot *slot)
{
    if (slot_is_parked(slot)) {
        unpark(launcher, slot);
    } else {
        assert(slot->lane->running > 0 && launcher->running > 0);
        slot->lane->running--;
        launcher->running--;
    }
    slot->lane = NULL;
}
