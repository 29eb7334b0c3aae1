/* Finds the events that no request causes: bans made by hand, and keys that will soon expire. */
#pragma once

#include "bans/set.h"
#include "webhooks/notifier.h"

/* It starts as zeroes, but for the first. */
struct watcher {
    struct notifier *notifier;
    struct ban_set *seen; /* with a hold, which its owner releases */
    uint64_t next_scan_ns, cursor;
};

void watcher_check_bans(struct watcher *watcher, struct ban_follower *bans);

/* It reads every key, but spends no more than a two-hundredth of the time on that. */
void watcher_check_keys(struct watcher *watcher, struct key_store *keys, uint64_t notice_ns);
