#include "webhooks/sender.h"

#include <assert.h>

#include "base/log.h"

/* A step of the store's clock can make a new event look old, so age alone never ends its tries. */
enum { FIRST_PAUSE_MS = 1000, FEWEST_TRIES = 10 };

_Static_assert((int)POST_TIMEOUT_MS < OUTBOX_CLAIM_MS, "a claim outlasts its try");

bool sender_start(struct sender *sender, const struct webhook *webhook, struct error *error)
{
    if (!libcurl_load(error))
        return false;
    if (!sender->multi && !(sender->multi = libcurl.multi_init()))
        return error_set(error, "out of memory");
    struct list events;
    list_init(&events);
    uint64_t waiting;
    const bool ok =
        sender->outbox->claim(sender->outbox, SENDER_POSTS - sender->busy, &events, &waiting, error);
    for (struct post *post = sender->posts; ok && !list_empty(&events); post++) {
        assert(post < sender->posts + SENDER_POSTS);
        if (post->event)
            continue;
        if (post_init(post, webhook, CONTAINER_OF(list_shift(&events), struct webhook_event, link)) &&
            libcurl.multi_add_handle(sender->multi, post->easy) == CURLM_OK)
            sender->busy++;
        else
            post_fini(post); /* its claim will lapse */
    }
    if (ok)
        sender->stats->waiting = waiting;
    events_free(&events);
    return ok;
}

/* If the outbox cannot be told, the claim lapses, and the event is sent again under the same id. */
static void end_post(struct sender *sender, struct post *post, uint64_t pause_ms)
{
    sender->outbox->release(sender->outbox, post->event->id, pause_ms, &(struct error){0});
    libcurl.multi_remove_handle(sender->multi, post->easy);
    post_fini(post);
    sender->busy--;
}

/* Returns the pause before the next try. */
static uint64_t judge(struct webhook_stats *stats, const struct post *post, CURLcode result)
{
    const struct webhook_event *event = post->event;
    struct error error;
    const bool taken = post_succeeded(post, result, &error);
    const bool was_failing = atomic_exchange(&stats->failing, !taken);
    if (taken) {
        if (was_failing)
            log_info("the webhook is taking events again");
        stats->delivered++;
        return OUTBOX_DONE;
    }
    stats->failures++;
    if (!was_failing)
        log_warn("the webhook did not take an event: %s. Each is tried for a day", error.text);
    if (event->age_ms < EVENT_LIFE_MS || event->tries < FEWEST_TRIES)
        return MIN((uint64_t)FIRST_PAUSE_MS << MIN(event->tries - 1, 20), OUTBOX_LONGEST_PAUSE_MS);
    stats->dropped++;
    log_error("gave up on the event %s after a day: %.*s", event->id, (int)event->len, event->body);
    return OUTBOX_DONE;
}

bool sender_run(struct sender *sender, unsigned wait_ms)
{
    if (sender->busy == 0)
        return false;
    int count;
    bool has_ended = false;
    libcurl.multi_poll(sender->multi, NULL, 0, (int)wait_ms, NULL);
    libcurl.multi_perform(sender->multi, &count);
    for (const CURLMsg *message; (message = libcurl.multi_info_read(sender->multi, &count));) {
        struct post *post = sender->posts;
        while (post->easy != message->easy_handle)
            post++;
        end_post(sender, post, judge(sender->stats, post, message->data.result));
        has_ended = true;
    }
    return has_ended;
}

void sender_fini(struct sender *sender)
{
    for (struct post *post = sender->posts; post < sender->posts + SENDER_POSTS; post++)
        if (post->event)
            end_post(sender, post, 0);
    if (sender->multi)
        libcurl.multi_cleanup(sender->multi);
}
