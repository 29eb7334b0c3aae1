#include "jwt/source.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/periodic.h"
#include "jwt/download.h"

#define REFRESH_NS (60 * NS_PER_S)
#define LEAST_GAP_NS (4 * NS_PER_S) /* between fetches that tokens ask for, and after a failure */
#define FILE_REFRESH_NS NS_PER_S    /* and a tenth of it between the readings that tokens ask for */

struct jwks_source {
    struct list link;
    struct jwks_sources *sources;
    struct digest identity; /* of all that decides which keys it gets */
    struct issuer issuer;   /* a copy of the name, place, jwks and ca_path */
    atomic_uint holds;
    _Atomic uint32_t epoch; /* changes under the lock, with `keys` */

    struct periodic thread;
    char *found_url; /* the thread's */
    char saved_path[PATH_MAX];
    bool is_saved; /* the thread's: that file has `keys` */

    struct lock lock; /* for the rest */
    struct jwks *keys, *former;
    struct jwks_status status;
    uint64_t due_ns;     /* of the next fetch */
    uint64_t began_ns;   /* the latest fetch; it is under way while this differs from the next */
    uint64_t tried_ns;   /* when the latest fetch that has ended began */
    uint64_t may_ask_ns; /* the earliest time for a fetch that a token asks for */
    bool is_asked;       /* a token is what the next fetch is due to */
};

static bool is_remote(const struct jwks_source *source)
{
    return source->issuer.place == JWKS_DISCOVERED || source->issuer.place == JWKS_AT_URL;
}

/* Takes over `keys`. Returns whether they differ from those before. */
static bool adopt(struct jwks_source *source, struct jwks *keys)
{
    LOCK_ASSERT_HELD(&source->lock);
    const bool loses = !jwks_includes(keys, source->keys);
    const bool differ = loses || !jwks_includes(source->keys, keys);
    if (loses) {
        jwks_release(source->former);
        source->former = jwks_hold(source->keys);
    }
    source->epoch += differ;
    jwks_release(source->keys);
    source->keys = keys;
    source->status.keys = jwks_count(keys);
    return differ;
}

/* An older copy must not stay, since it may have a key that has been withdrawn. */
static void save(struct jwks_source *source, const struct jwks *keys, bool is_news)
{
    struct error error = {"out of memory"};
    char *text = jwks_format(keys);
    source->is_saved = text && file_replace(source->saved_path, span_of(text), &error);
    free(text);
    if (source->is_saved)
        return;
    unlink(source->saved_path);
    if (is_news)
        log_warn("the keys of %s will not outlast a restart: %s", source->issuer.name.ptr, error.text);
}

static void note_success(struct jwks_source *source, struct jwks *keys)
{
    lock_take(&source->lock);
    const bool changed = adopt(source, jwks_hold(keys)), was_failing = *source->status.failure.text;
    source->status.read_wall_ns = clock_wall_ns();
    *source->status.failure.text = '\0';
    lock_release(&source->lock);
    if (changed || was_failing)
        log_info("read the keys of %s: there are %zu", source->issuer.name.ptr, jwks_count(keys));
    if (is_remote(source) && (changed || !source->is_saved))
        save(source, keys, changed);
    jwks_release(keys);
}

static void note_failure(struct jwks_source *source, const struct error *error)
{
    source->sources->counters[JWKS_FAILURES]++;
    lock_take(&source->lock);
    const bool is_news = !*source->status.failure.text, has_keys = source->keys != NULL;
    source->status.failure = *error;
    source->due_ns = MIN(source->due_ns, clock_steady_ns() + LEAST_GAP_NS);
    lock_release(&source->lock);
    if (is_news && !source->thread.stopping)
        log_warn("cannot get the keys of %s, so %s: %s", source->issuer.name.ptr,
                 has_keys ? "the last good ones stay in use" : "its tokens get 503", error->text);
}

static void fetch(struct jwks_source *source)
{
    struct error error;
    source->sources->counters[JWKS_FETCHES] += is_remote(source);
    struct jwks *keys = is_remote(source) ? jwks_download(&source->issuer, &source->found_url,
                                                          &source->thread.stopping, &error)
                                          : jwks_read(source->issuer.jwks, true, &error);
    if (keys)
        note_success(source, keys);
    else
        note_failure(source, &error);
}

/* Returns 0 having begun a fetch, or else the time until one is due. */
static uint64_t begin_fetch(struct jwks_source *source)
{
    lock_take(&source->lock);
    const uint64_t now_ns = clock_steady_ns();
    const uint64_t wait_ns = source->due_ns - MIN(source->due_ns, now_ns);
    if (wait_ns == 0) {
        source->began_ns = now_ns;
        source->due_ns = now_ns + (is_remote(source) ? REFRESH_NS : FILE_REFRESH_NS);
        if (source->is_asked)
            source->may_ask_ns = now_ns + (is_remote(source) ? LEAST_GAP_NS : FILE_REFRESH_NS / 10);
        source->is_asked = false;
    }
    lock_release(&source->lock);
    return wait_ns;
}

static unsigned step(void *context)
{
    struct jwks_source *source = context;
    pthread_setname_np(pthread_self(), "weir-jwks");
    const uint64_t wait_ns = source->holds ? begin_fetch(source) : REFRESH_NS;
    if (wait_ns)
        return (unsigned)divide_up(wait_ns, NS_PER_MS);
    fetch(source);
    lock_take(&source->lock);
    source->tried_ns = source->began_ns;
    lock_release(&source->lock);
    return 0;
}

enum fetch_outlook jwks_source_ask(struct jwks_source *source, uint64_t since_ns, uint64_t now_ns)
{
    enum fetch_outlook outlook = FETCH_AT_ONCE;
    lock_take(&source->lock);
    const bool is_under_way = source->began_ns != source->tried_ns;
    if (source->tried_ns >= since_ns || source->issuer.place == JWKS_SECRET) {
        outlook = FETCH_DONE;
    } else if (!is_under_way && source->due_ns > now_ns) {
        if (!source->is_asked)
            periodic_wake(&source->thread);
        source->is_asked = true;
        source->due_ns = MIN(source->due_ns, source->may_ask_ns);
        if (source->due_ns > now_ns)
            outlook = FETCH_LATER;
    }
    lock_release(&source->lock);
    return outlook;
}

uint32_t jwks_source_epoch(const struct jwks_source *source)
{
    return source->epoch;
}

struct jwks *jwks_source_keys(struct jwks_source *source, uint32_t *epoch)
{
    lock_take(&source->lock);
    struct jwks *keys = jwks_hold(source->keys);
    *epoch = source->epoch;
    lock_release(&source->lock);
    return keys;
}

struct jwks *jwks_source_former_keys(struct jwks_source *source)
{
    lock_take(&source->lock);
    struct jwks *keys = jwks_hold(source->former);
    lock_release(&source->lock);
    return keys;
}

void jwks_source_status(struct jwks_source *source, struct jwks_status *status)
{
    lock_take(&source->lock);
    *status = source->status;
    lock_release(&source->lock);
}

/* Opening and closing */

static void source_free(struct jwks_source *source)
{
    periodic_stop(&source->thread);
    list_remove(&source->link);
    jwks_release(source->keys);
    jwks_release(source->former);
    lock_fini(&source->lock);
    free((void *)source->issuer.name.ptr);
    free((void *)source->issuer.jwks);
    free((void *)source->issuer.ca_path);
    free(source->found_url);
    free(source);
}

static void load_saved(struct jwks_source *source, const char *data_dir)
{
    enum { DIGEST_SHOWN = 8 };
    char name[2 * DIGEST_SHOWN + 1];
    hex_format(name, source->identity.bytes, DIGEST_SHOWN);
    snprintf(source->saved_path, sizeof source->saved_path, "%s/jwks-%s.json", data_dir, name);
    struct error error;
    if (access(source->saved_path, F_OK) == 0 &&
        !(source->keys = jwks_read(source->saved_path, false, &error)))
        log_warn("the saved keys of %s are lost: %s", source->issuer.name.ptr, error.text);
    source->status.keys = jwks_count(source->keys);
}

static struct jwks_source *source_new(struct jwks_sources *sources, const struct issuer *issuer,
                                      struct digest identity, const char *data_dir)
{
    struct jwks_source *source = calloc(1, sizeof *source);
    if (!source)
        return NULL;
    source->sources = sources;
    source->identity = identity;
    source->issuer = (struct issuer){.name = span_of(span_dup(issuer->name)),
                                     .place = issuer->place,
                                     .jwks = strdup(issuer->jwks),
                                     .ca_path = issuer->ca_path ? strdup(issuer->ca_path) : NULL};
    lock_init(&source->lock, LOCK_JWKS);
    list_append(&sources->all, &source->link);
    bool made = source->issuer.name.ptr && source->issuer.jwks && !source->issuer.ca_path == !issuer->ca_path;
    if (made && is_remote(source))
        load_saved(source, data_dir);
    if (made && (issuer->place == JWKS_SECRET || periodic_start(&source->thread, step, source)))
        return source;
    source_free(source);
    return NULL;
}

static struct digest identity_of(const struct issuer *issuer)
{
    const char *parts[] = {issuer->name.ptr, issuer->place == JWKS_SECRET ? "secret" : "", issuer->jwks,
                           issuer->ca_path ? issuer->ca_path : ""};
    struct digester digester;
    digester_init(&digester);
    for (size_t at = 0; at < COUNT_OF(parts); at++)
        digester_add(&digester, (struct span){parts[at], strlen(parts[at]) + 1});
    return digester_end(&digester);
}

/* It also frees those that no configuration uses any more. */
static struct jwks_source *find_source(struct jwks_sources *sources, struct digest identity)
{
    struct jwks_source *found = NULL;
    LIST_EACH (link, &sources->all) {
        struct jwks_source *source = CONTAINER_OF(link, struct jwks_source, link);
        if (digest_equal(&source->identity, &identity))
            found = source;
        else if (source->holds == 0)
            source_free(source);
    }
    return found;
}

struct jwks_source *jwks_source_open(struct jwks_sources *sources, const struct issuer *issuer,
                                     const char *data_dir, struct error *error)
{
    assert(issuer->jwks);
    struct jwks *keys = NULL;
    if ((issuer->place == JWKS_SECRET && !(keys = jwks_of_secret(span_of(issuer->jwks), error))) ||
        (issuer->place == JWKS_IN_FILE && !(keys = jwks_read(issuer->jwks, true, error))))
        return NULL;
    const struct digest identity = identity_of(issuer);
    struct jwks_source *source = find_source(sources, identity);
    if (!source && !(source = source_new(sources, issuer, identity, data_dir))) {
        jwks_release(keys);
        error_format(error, "cannot follow the keys of %s: out of memory or threads", issuer->name.ptr);
        return NULL;
    }
    lock_take(&source->lock);
    source->holds++;
    source->due_ns = 0;
    if (keys)
        adopt(source, keys);
    lock_release(&source->lock);
    if (source->thread.running)
        periodic_wake(&source->thread);
    return source;
}

void jwks_source_release(struct jwks_source *source)
{
    if (source)
        source->holds--;
}

void jwks_sources_init(struct jwks_sources *sources)
{
    *sources = (struct jwks_sources){0};
    list_init(&sources->all);
}

void jwks_sources_fini(struct jwks_sources *sources)
{
    LIST_EACH (link, &sources->all) {
        struct jwks_source *source = CONTAINER_OF(link, struct jwks_source, link);
        assert(source->holds == 0);
        source_free(source);
    }
}
