#include "bans/follower.h"

#include <stdlib.h>

#include "bans/sqlite/store.h"
#include "base/clock.h"
#include "base/log.h"
#include "keys/keyring.h"

/* For a gateway that is told of changes, in case a command could not reach it; and after a costly failure. */
enum { SLOW_POLL_MS = 1000 };

static uint64_t now_ms(void)
{
    return clock_wall_ns() / NS_PER_MS;
}

struct ban_set *ban_follower_hold(struct ban_follower *follower)
{
    lock_take(&follower->publishing);
    struct ban_set *set = ban_set_hold(follower->current);
    lock_release(&follower->publishing);
    return set;
}

/* Takes over the hold on `set`. */
static void publish(struct ban_follower *follower, struct ban_set *set)
{
    lock_take(&follower->publishing);
    struct ban_set *old = atomic_exchange(&follower->current, set); /* pairs with ban_reader_set */
    lock_release(&follower->publishing);
    ban_set_release(old);
}

/* Puts a list in force, and leaves the old one in `text`. */
static bool adopt(struct ban_follower *follower, uint64_t version, struct buf *text, struct span lines,
                  struct error *error)
{
    struct ban_set *set = ban_set_new(lines, now_ms());
    if (!set)
        return error_set(error, "out of memory");
    publish(follower, set);
    const struct buf old = follower->text;
    follower->text = *text;
    *text = old;
    follower->lines = lines;
    follower->version = version;
    return true;
}

/* A copy that is out of date might bring back a ban that was lifted. */
static void save_copy(struct ban_follower *follower, uint64_t version, struct span text)
{
    struct error error;
    if (!follower->copy || follower->copy->swap(follower->copy, 0, version, text, &(bool){false}, &error))
        return;
    log_error("cannot save a copy of the bans, so a restart will need the store: %s", error.text);
    sqlite_ban_copy_discard(follower->copy);
}

/* Sets `lost` to how many of our edits a shared store's `lines` lack, and writes those back. */
static bool write_back(struct ban_follower *follower, struct span lines, size_t *lost, struct error *error)
{
    struct buf merged = {0};
    const bool compared = ban_list_merge(&merged, lines, follower->lines, now_ms(), lost, error);
    buf_fini(&merged);
    if (!compared || *lost == 0) { /* if both lists together are too long, the store's stands */
        *lost = 0;
        return true;
    }
    keyring_refresh(follower->keyring); /* which fails if the address now leads to another fleet's store */
    if (keyring_is_lagging(follower->keyring))
        return error_set(error, "the store lacks some, and its keys cannot be read");
    log_warn("the store has lost changes to bans; writing back %zu", *lost);
    return bans_merge(follower->store, follower->lines, &(size_t){0}, error);
}

static bool catch_up(struct ban_follower *follower, struct buf *text, struct error *error)
{
    uint64_t version = follower->version;
    struct span lines;
    size_t lost = 0;
    if (!follower->store->read(follower->store, &version, text, error))
        return false;
    if (version == follower->version)
        return true;
    if (!ban_list_open(buf_span(text), &lines, error))
        return false;
    if (follower->copy && !follower->trusts_store && !write_back(follower, lines, &lost, error))
        return false;
    if (lost) /* the next look finds the merged list */
        return true;
    save_copy(follower, version, buf_span(text));
    return adopt(follower, version, text, lines, error);
}

static unsigned follow(void *context)
{
    struct ban_follower *follower = context;
    struct buf text = {0};
    struct error error;
    lock_take(&follower->following);
    const bool ok = catch_up(follower, &text, &error);
    if (!ok && !follower->failing)
        log_error("cannot read the bans, and going on with those already known: %s", error.text);
    if (ok && follower->failing)
        log_info("the bans can be read again");
    follower->failing = !ok;
    follower->trusts_store = false;
    if (follower->current && follower->current->until_ms <= now_ms())
        publish(follower, NULL);
    lock_release(&follower->following);
    const bool read_in_vain = !ok && text.len;
    buf_fini(&text);
    return follower->store->poll_ms && !read_in_vain ? follower->store->poll_ms : SLOW_POLL_MS;
}

void ban_follower_refresh(struct ban_follower *follower)
{
    follow(follower);
}

/* A store that lacks bans after the gateway was stopped in good order was emptied or restored on purpose. */
static void resume(struct ban_follower *follower)
{
    struct ban_store *copy = follower->copy;
    uint64_t version = 0;
    struct buf text = {0};
    struct span lines;
    struct error error;
    if (copy->read(copy, &version, &text, &error) && ban_list_open(buf_span(&text), &lines, &error) &&
        adopt(follower, version, &text, lines, &error)) {
        follower->trusts_store = sqlite_ban_copy_mark(copy, false);
    } else {
        log_warn("cannot read the copy of the bans, so it will be made afresh from the store");
        sqlite_ban_copy_discard(copy);
    }
    buf_fini(&text);
}

struct ban_follower *ban_follower_new(struct ban_store *store, struct ban_store *copy,
                                      struct keyring *keyring, struct error *error)
{
    struct ban_follower *follower = malloc(sizeof *follower);
    error_format(error, "cannot start following the bans: out of memory or threads");
    if (!follower)
        return NULL;
    *follower = (struct ban_follower){.store = store, .copy = copy, .keyring = keyring};
    lock_init(&follower->publishing, LOCK_BAN_SET);
    lock_init(&follower->following, LOCK_BAN_LIST);
    if (copy)
        resume(follower);
    follow(follower);
    if (!periodic_start(&follower->thread, follow, follower)) {
        ban_follower_free(follower);
        return NULL;
    }
    pthread_setname_np(follower->thread.thread, "weir-bans");
    return follower;
}

void ban_follower_free(struct ban_follower *follower)
{
    if (!follower)
        return;
    periodic_stop(&follower->thread);
    if (follower->copy && !follower->failing)
        sqlite_ban_copy_mark(follower->copy, true);
    ban_set_release(follower->current);
    buf_fini(&follower->text);
    lock_fini(&follower->following);
    lock_fini(&follower->publishing);
    free(follower);
}
