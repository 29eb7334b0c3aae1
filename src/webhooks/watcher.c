#include "webhooks/watcher.h"

#include "bans/follower.h"
#include "base/clock.h"
#include "keys/key_store.h"

enum { REST_PER_SCAN = 200 };

static struct span value_after(struct span subject, struct span kind)
{
    const struct span own_kind = span_cut(&subject, ':');
    return span_equal(own_kind, kind) ? subject : (struct span){0};
}

/* The outbox has forgotten the ids of older ones. */
static bool is_recent(const struct ban *ban)
{
    return ban->edited_us / 1000 + EVENT_LIFE_MS > clock_wall_ns() / NS_PER_MS;
}

void watcher_check_bans(struct watcher *watcher, struct ban_follower *bans)
{
    struct ban_set *set = ban_follower_hold(bans);
    const struct ban_set *seen = watcher->seen;
    const uint64_t seen_us = seen && seen->count ? seen->bans->edited_us : 0;
    for (size_t at = 0;
         set && at < set->count && set->bans[at].edited_us > seen_us && is_recent(&set->bans[at]); at++) {
        const struct ban *ban = &set->bans[at];
        const struct digest digest = ban_digest(SPAN(""), ban->subject, ban->edited_us);
        const struct event_owner owner = {ban->subject, value_after(ban->subject, SPAN("account")),
                                          value_after(ban->subject, SPAN("key"))};
        notifier_add(watcher->notifier, ban_event(&digest, SPAN(""), &owner, ban->until_ms));
    }
    ban_set_release(watcher->seen);
    watcher->seen = set;
}

struct scan {
    struct notifier *notifier;
    uint64_t now_s, notice_s;
    size_t found;
};

/* When very many expire together, the rest wait for the next scan. */
static bool visit_key(void *context, const struct key *key)
{
    struct scan *scan = context;
    if (id_is_account(key->id) || !key->expires_s || key_status(key, scan->now_s) != KEY_ACTIVE ||
        key->expires_s > scan->now_s + scan->notice_s)
        return true;
    if (++scan->found > OUTBOX_MOST / 10)
        return false;
    const struct digest digest = expiry_digest(key);
    if (notifier_is_news(scan->notifier, &digest))
        notifier_add(scan->notifier, expiry_event(key));
    return true;
}

void watcher_check_keys(struct watcher *watcher, struct key_store *keys, uint64_t notice_ns)
{
    const uint64_t began_ns = clock_monotonic_ns();
    if (began_ns < watcher->next_scan_ns)
        return;
    struct scan scan = {watcher->notifier, clock_wall_ns() / NS_PER_S, .notice_s = notice_ns / NS_PER_S};
    keys->scan(keys, &watcher->cursor, (struct key_visitor){visit_key, &scan}, &(struct error){0});
    const uint64_t rest_ns = (clock_monotonic_ns() - began_ns) * REST_PER_SCAN;
    watcher->next_scan_ns = began_ns + MIN(MAX(rest_ns, NS_PER_S), 600 * NS_PER_S);
}
