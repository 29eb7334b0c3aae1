/* A gateway's events, from their being noticed to their delivery. Workers hand theirs over and never wait.
 * One thread stores them and sends what is due; another looks for bans made by hand and keys that will
 * expire. Neither runs until a webhook is configured. */
#pragma once

#include "webhooks/sender.h"

struct ban_follower;
struct key_store;
struct notifier;

/* All must outlast the notifier. */
struct notifier_sources {
    struct outbox *outbox;
    struct outbox *spare; /* in a fleet, for what the shared store is not taking; else NULL */
    struct key_store *keys;
    struct ban_follower *bans;
};

struct notifier *notifier_new(struct notifier_sources sources, struct error *error);

/* Stores what is left. Accepts NULL. */
void notifier_free(struct notifier *notifier);

/* From the main thread. It keeps no pointer into `webhook`. With NULL, events stay in the outbox. */
void notifier_configure(struct notifier *notifier, const struct webhook *webhook);

/* The rest is safe from any thread. */

/* Whether an event with this digest is worth making. It remembers recent ones, to spare the outbox. */
bool notifier_is_news(struct notifier *notifier, const struct digest *digest);

/* Takes over the event, which is NULL for want of memory. */
void notifier_add(struct notifier *notifier, struct webhook_event *event);

const struct webhook_stats *notifier_stats(const struct notifier *notifier);
