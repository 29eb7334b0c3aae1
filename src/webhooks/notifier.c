#include "webhooks/notifier.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/periodic.h"
#include "config/arena.h"
#include "webhooks/watcher.h"

enum { POLL_MS = 250, RUN_MS = 50, REMEMBERED = 1 << 16 };

/* A copy of the settings. The sending thread frees those that it has replaced. */
struct settings {
    struct webhook webhook; /* its `url` is NULL for none */
    struct arena *arena;
};

struct notifier {
    struct notifier_sources sources;
    struct webhook_stats stats;
    _Atomic(struct settings *) next_settings;
    _Atomic uint64_t key_notice_ns; /* 0 without a webhook */
    struct periodic sending, watching;
    struct watcher watcher;

    struct lock lock;
    struct list fresh; /* events that the sender has yet to take */
    _Atomic size_t unstored;

    /* For the sending thread alone. */
    struct settings *settings;
    struct list taken;
    struct sender sender;
    uint64_t next_poll_ns;
    bool is_failing, spare_is_empty;

    _Atomic uint64_t recent[REMEMBERED];
};

bool notifier_is_news(struct notifier *notifier, const struct digest *digest)
{
    uint64_t number;
    memcpy(&number, digest->bytes, sizeof number);
    return atomic_exchange_explicit(&notifier->recent[number % REMEMBERED], number, memory_order_relaxed) !=
           number;
}

void notifier_add(struct notifier *notifier, struct webhook_event *event)
{
    if (!event || notifier->unstored >= OUTBOX_MOST) {
        log_error("an event for the webhook is lost, as there is no room for it");
        notifier->stats.dropped++;
        free(event);
        return;
    }
    notifier->unstored++;
    lock_take(&notifier->lock);
    list_append(&notifier->fresh, &event->link);
    lock_release(&notifier->lock);
    periodic_wake(&notifier->sending);
}

/* True if the outbox has taken them all. */
static bool store_in(struct notifier *notifier, struct outbox *outbox, struct error *error)
{
    while (!list_empty(&notifier->taken)) {
        size_t count;
        if (!outbox->add(outbox, &notifier->taken, &count, error))
            return false;
        if (count == 0)
            return error_set(error, "it is full, with %d events", OUTBOX_MOST);
        for (notifier->unstored -= count; count; count--)
            free(CONTAINER_OF(list_shift(&notifier->taken), struct webhook_event, link));
    }
    return true;
}

static bool store_fresh(struct notifier *notifier, struct error *error)
{
    lock_take(&notifier->lock);
    for (struct list *link; (link = list_shift(&notifier->fresh));)
        list_append(&notifier->taken, link);
    lock_release(&notifier->lock);
    if (store_in(notifier, notifier->sources.outbox, error))
        return true;
    if (notifier->sources.spare) {
        notifier->spare_is_empty = false;
        store_in(notifier, notifier->sources.spare, &(struct error){0});
    }
    return false;
}

/* Moves a few events from the spare outbox to the shared one, which alone knows whether they are news. */
static void empty_spare(struct notifier *notifier)
{
    struct outbox *spare = notifier->sources.spare, *shared = notifier->sources.outbox;
    struct error ignored;
    struct list events;
    list_init(&events);
    uint64_t waiting;
    size_t count = 0;
    if (spare->claim(spare, OUTBOX_BATCH, &events, &waiting, &ignored)) {
        notifier->spare_is_empty = waiting == 0;
        if (!list_empty(&events) && !shared->add(shared, &events, &count, &ignored))
            count = 0;
    }
    for (struct list *link = events.next; count; count--, link = link->next)
        spare->release(spare, CONTAINER_OF(link, struct webhook_event, link)->id, OUTBOX_DONE, &ignored);
    events_free(&events);
}

static void free_settings(struct settings *settings)
{
    if (settings)
        arena_free(settings->arena);
}

static void poll_outbox(struct notifier *notifier)
{
    const struct webhook *webhook = &notifier->settings->webhook;
    struct error error, start_error;
    bool ok = store_fresh(notifier, &error);
    if (webhook->url && !sender_start(&notifier->sender, webhook, &start_error)) {
        ok = false;
        error = start_error;
    }
    if (ok && webhook->url && !notifier->spare_is_empty)
        empty_spare(notifier);
    if (!ok && !notifier->is_failing)
        log_error("events wait, as the webhook's outbox cannot be used: %s", error.text);
    notifier->is_failing = !ok;
    notifier->next_poll_ns = clock_monotonic_ns() + POLL_MS * NS_PER_MS;
}

static unsigned send_step(void *context)
{
    struct notifier *notifier = context;
    struct settings *next = atomic_exchange(&notifier->next_settings, NULL);
    if (next) {
        free_settings(notifier->settings);
        notifier->settings = next;
    }
    const bool has_room = sender_run(&notifier->sender, RUN_MS);
    if (has_room || (notifier->unstored && !notifier->is_failing) ||
        clock_monotonic_ns() >= notifier->next_poll_ns)
        poll_outbox(notifier);
    return notifier->sender.busy ? 0 : POLL_MS;
}

static unsigned watch_step(void *context)
{
    struct notifier *notifier = context;
    const uint64_t notice_ns = notifier->key_notice_ns;
    if (notice_ns) {
        watcher_check_bans(&notifier->watcher, notifier->sources.bans);
        watcher_check_keys(&notifier->watcher, notifier->sources.keys, notice_ns);
    }
    return POLL_MS;
}

static struct settings *copy_settings(const struct webhook *webhook)
{
    struct arena *arena = arena_new();
    struct settings *settings = arena ? arena_alloc(arena, 1, sizeof *settings) : NULL;
    if (settings) {
        settings->arena = arena;
        if (!webhook)
            return settings;
        struct webhook *copy = &settings->webhook;
        copy->url = arena_copy(arena, span_of(webhook->url));
        copy->key = (struct span){arena_copy(arena, webhook->key), webhook->key.len};
        copy->ca_path = webhook->ca_path ? arena_copy(arena, span_of(webhook->ca_path)) : NULL;
        if (copy->url && copy->key.ptr && (copy->ca_path || !webhook->ca_path))
            return settings;
    }
    arena_free(arena);
    return NULL;
}

void notifier_configure(struct notifier *notifier, const struct webhook *webhook)
{
    if (!webhook && !notifier->sending.running)
        return;
    struct settings *settings = copy_settings(webhook);
    if (settings) {
        free_settings(atomic_exchange(&notifier->next_settings, settings));
        notifier->key_notice_ns = webhook ? webhook->key_notice_ns : 0;
    }
    if (!settings ||
        (!notifier->sending.running && !periodic_start(&notifier->sending, send_step, notifier)) ||
        (!notifier->watching.running && !periodic_start(&notifier->watching, watch_step, notifier)))
        log_error("the webhook's settings are not in force, for want of memory or threads; reload again");
}

struct notifier *notifier_new(struct notifier_sources sources, struct error *error)
{
    struct notifier *notifier = calloc(1, sizeof *notifier);
    if (!notifier) {
        error_format(error, "out of memory");
        return NULL;
    }
    notifier->sources = sources;
    notifier->spare_is_empty = !sources.spare;
    notifier->watcher.notifier = notifier;
    notifier->sender = (struct sender){.outbox = sources.outbox, .stats = &notifier->stats};
    lock_init(&notifier->lock, LOCK_NOTIFIER);
    list_init(&notifier->fresh);
    list_init(&notifier->taken);
    return notifier;
}

void notifier_free(struct notifier *notifier)
{
    if (!notifier)
        return;
    struct error error;
    periodic_stop(&notifier->watching);
    periodic_stop(&notifier->sending);
    if (!store_fresh(notifier, &error) && notifier->unstored)
        log_error("%zu events for the webhook are lost: %s", (size_t)notifier->unstored, error.text);
    sender_fini(&notifier->sender);
    events_free(&notifier->taken);
    ban_set_release(notifier->watcher.seen);
    free_settings(notifier->settings);
    free_settings(notifier->next_settings);
    lock_fini(&notifier->lock);
    free(notifier);
}

const struct webhook_stats *notifier_stats(const struct notifier *notifier)
{
    return &notifier->stats;
}
