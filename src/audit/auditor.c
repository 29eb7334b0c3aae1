#include "audit/auditor.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/periodic.h"
#include "config/config.h"

enum {
    FILE_VERSION = 1,
    FILE_MOST_BYTES = 64 << 20,
    SETTINGS_SHOWN = 50,
    WAITING_MOST_BYTES = 1 << 20,
    POLL_MS = 5000,
};

/* A change that has been unfinished for this long was cut short by a crash. */
#define ABANDONED_NS (600 * NS_PER_S)

struct auditor {
    struct trail *trail;
    struct log *log;
    char path[PATH_MAX];
    struct periodic thread;

    struct lock lock;   /* guards the rest */
    json_t *settings;   /* their digests by name; NULL at a folder's first start */
    bool is_saved;      /* the file has `settings` */
    struct buf waiting; /* a line for each entry that the trail has yet to take */
};

static json_t *load_settings(const char *path)
{
    struct buf text = {0};
    json_t *settings = NULL;
    int version = 0;
    file_read(path, FILE_MOST_BYTES, &text, &(struct error){0});
    json_t *file = json_loadb(text.ptr, text.len, 0, NULL);
    json_unpack(file, "{si so}", "version", &version, "settings", &settings);
    settings = version == FILE_VERSION && json_is_object(settings) ? json_incref(settings) : NULL;
    json_decref(file);
    buf_fini(&text);
    return settings;
}

static bool save_settings(const struct auditor *auditor)
{
    json_t *file = json_pack("{si sO}", "version", FILE_VERSION, "settings", auditor->settings);
    char *text = json_dumps(file, JSON_COMPACT);
    const bool saved = text && file_replace(auditor->path, span_of(text), &(struct error){0});
    free(text);
    json_decref(file);
    return saved;
}

/* Routes may share a name, and then their digests are added up. */
static json_t *settings_of(const struct config *config, uint32_t token_digest)
{
    json_t *settings =
        token_digest ? json_pack("{sI}", MAIN_TOKEN_NAME, (json_int_t)token_digest) : json_object();
    for (size_t i = 0; i < config->digest_count; i++) {
        const struct setting_digest *setting = &config->digests[i];
        const json_int_t sum = json_integer_value(json_object_get(settings, setting->name)) + setting->digest;
        if (json_object_set_new(settings, setting->name, json_integer(sum)) != 0) {
            json_decref(settings);
            return NULL;
        }
    }
    return settings;
}

static void add_differences(json_t *names, json_t *settings, const json_t *others)
{
    for (void *at = json_object_iter(settings); at; at = json_object_iter_next(settings, at))
        if (!json_equal(json_object_iter_value(at), json_object_get(others, json_object_iter_key(at))))
            json_object_set_new(names, json_object_iter_key(at), json_null());
}

/* Returns how many settings differ. */
static size_t note_differences(struct audit_entry *entry, json_t *was, json_t *now)
{
    json_t *names = json_object(), *shown = json_array();
    if (was) {
        add_differences(names, now, was);
        add_differences(names, was, now);
    }
    const size_t count = json_object_size(names);
    for (void *at = json_object_iter(names); at && json_array_size(shown) < SETTINGS_SHOWN;
         at = json_object_iter_next(names, at))
        json_array_append_new(shown, audit_text(span_of(json_object_iter_key(at))));
    audit_note(entry, "changed", json_integer((json_int_t)count));
    audit_note(entry, "settings", shown);
    json_decref(names);
    return count;
}

static bool store_waiting(struct auditor *auditor, struct error *error)
{
    LOCK_ASSERT_HELD(&auditor->lock);
    struct trail *trail = auditor->trail;
    while (auditor->waiting.len) {
        struct span rest = buf_span(&auditor->waiting);
        struct trail_row row = {clock_wall_ns() / NS_PER_US, span_cut(&rest, '\n')};
        if (!trail->add(trail, &row, error)) {
            trail->failures++;
            return false;
        }
        if (trail->finish(trail, row, true, error)) /* or else it is claimed later */
            audit_log_row(auditor->log, row);
        buf_consume(&auditor->waiting, row.text.len + 1);
    }
    if (auditor->settings && !auditor->is_saved)
        auditor->is_saved = save_settings(auditor);
    return true;
}

static bool add_waiting(struct auditor *auditor, struct audit_entry *entry)
{
    struct buf line = {0};
    audit_put_done(entry, &line);
    buf_add_char(&line, '\n');
    const bool fits =
        !line.failed && auditor->waiting.len < WAITING_MOST_BYTES && buf_reserve(&auditor->waiting, line.len);
    if (fits)
        buf_add(&auditor->waiting, buf_span(&line));
    auditor->waiting.failed = false;
    buf_fini(&line);
    return fits;
}

/* If there is no room for the entry, the settings stay as they were, so that the next entry has this change.
 */
void auditor_record_config(struct auditor *auditor, const struct config *config, uint32_t token_digest,
                           struct audit_actor actor, bool even_if_same)
{
    struct audit_entry entry = {.trail = auditor->trail, .action = AUDIT_CONFIG_CHANGE, .actor = actor};
    struct error error;
    json_t *settings = settings_of(config, token_digest);
    lock_take(&auditor->lock);
    const bool differs = settings && note_differences(&entry, auditor->settings, settings) > 0;
    const bool needs_entry = differs || even_if_same;
    if (settings && (!needs_entry || add_waiting(auditor, &entry))) {
        auditor->is_saved &= !differs;
        json_decref(auditor->settings);
        auditor->settings = json_incref(settings);
    }
    if ((needs_entry || !auditor->waiting.len) && !store_waiting(auditor, &error))
        log_warn("the change to the configuration waits for the audit trail: %s", error.text);
    json_decref(settings);
    lock_release(&auditor->lock);
    audit_end(&entry, KEY_OK, NULL);
}

struct claimed {
    struct log *log;
    size_t count;
};

static void log_claimed(void *context, struct trail_row row)
{
    struct claimed *claimed = context;
    audit_log_row(claimed->log, row);
    claimed->count++;
}

static unsigned step(void *context)
{
    struct auditor *auditor = context;
    struct claimed claimed = {auditor->log, 0};
    struct error ignored; /* whoever needs the trail is told what is wrong with it */
    auditor->trail->claim(auditor->trail, (clock_wall_ns() - ABANDONED_NS) / NS_PER_US,
                          (struct trail_visitor){log_claimed, &claimed}, &ignored);
    lock_take(&auditor->lock);
    store_waiting(auditor, &ignored);
    lock_release(&auditor->lock);
    return claimed.count == TRAIL_PAGE ? 50 : POLL_MS;
}

struct auditor *auditor_new(struct trail *trail, struct log *log, const char *data_dir, struct error *error)
{
    struct auditor *auditor = calloc(1, sizeof *auditor);
    if (auditor) {
        auditor->trail = trail;
        auditor->log = log;
        lock_init(&auditor->lock, LOCK_AUDITOR);
        snprintf(auditor->path, sizeof auditor->path, "%s/settings.digests", data_dir);
        auditor->settings = load_settings(auditor->path);
        auditor->is_saved = auditor->settings != NULL;
        if (periodic_start(&auditor->thread, step, auditor))
            return auditor;
    }
    auditor_free(auditor);
    error_format(error, "cannot start the audit trail: out of memory or threads");
    return NULL;
}

void auditor_wake(struct auditor *auditor)
{
    periodic_wake(&auditor->thread);
}

void auditor_free(struct auditor *auditor)
{
    if (!auditor)
        return;
    periodic_stop(&auditor->thread);
    json_decref(auditor->settings);
    buf_fini(&auditor->waiting);
    lock_fini(&auditor->lock);
    free(auditor);
}
