/* An aggregator on a real SQLite file, with a clock that the test moves. */
#pragma once

#include "base/clock.h"
#include "folder.h"
#include "usage/aggregator.h"
#include "usage/report.h"
#include "usage/sqlite/history.h"

#define START_S UINT64_C(1800000000) /* a whole hour */
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)

enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR };

static struct rig {
    const char *folder;
    struct history *history;
    struct usage *usage;
    struct usage_recorder *recorder;
    uint64_t now_ms;
    json_t *report; /* the latest */
} rig;

static inline uint64_t now_s(void)
{
    return rig.now_ms / 1000;
}

static inline void rig_start(void)
{
    struct error error;
    rig.usage = aggregator_new(rig.history, NULL, &error);
    assert_non_null(rig.usage);
    rig.recorder = usage_recorder_new(rig.usage);
}

static inline void rig_restart(void)
{
    aggregator_free(rig.usage, now_s());
    rig_start();
}

static inline int rig_set_up(void **state)
{
    struct error error;
    assert_int_equal(folder_set_up(state), 0);
    rig = (struct rig){.folder = *state, .now_ms = START_S * 1000};
    rig.history = sqlite_history_new(rig.folder, true, &error);
    assert_non_null(rig.history);
    rig_start();
    return 0;
}

static inline int rig_tear_down(void **state)
{
    json_decref(rig.report);
    aggregator_free(rig.usage, now_s());
    sqlite_history_free(rig.history);
    return folder_tear_down(state);
}

/* Lets time pass, and does what the two threads would have done. */
static inline void pass_ms(uint64_t ms)
{
    rig.now_ms += ms;
    aggregator_count(rig.usage, now_s());
    aggregator_save(rig.usage, now_s());
}

/* An admitted GET. */
static inline struct usage_event request(const char *key_id, const char *path)
{
    return (struct usage_event){.status = 200,
                                .cost = 1,
                                .caller_kind = key_id ? USAGE_KEY : USAGE_ADDRESS,
                                .caller = span_of(key_id),
                                .address = {{[10] = 0xff, 0xff, 192, 0, 2, 1}},
                                .method = SPAN("GET"),
                                .path = span_of(path),
                                .user_agent = SPAN("app/1")};
}

/* Refused by a limit of 10/s. */
static inline struct usage_event refusal(const char *key_id, const char *path)
{
    struct usage_event event = request(key_id, path);
    event.outcome = USAGE_REFUSED;
    event.status = 429;
    event.cost = 0;
    event.limit = SPAN("second");
    event.retry_after_s = 1;
    event.limit_per_minute = 600;
    return event;
}

static inline void record(struct usage_event event, size_t times)
{
    event.wall_ns = rig.now_ms * NS_PER_MS;
    while (times--)
        usage_record(rig.recorder, &event);
}

/* Of one caller, or for NULL the gateway. Good until the next. */
static inline json_t *report_between(const char *caller, uint64_t from_s, uint64_t to_s)
{
    struct error error;
    const struct usage_query query = {span_of(caller), caller && caller[0] == 'k', from_s, to_s, now_s(), 0};
    json_decref(rig.report);
    rig.report = usage_report(rig.usage, &query, &error);
    if (!rig.report)
        fail_msg("%s", error.text);
    return rig.report;
}

static inline json_t *report(const char *caller, uint64_t last_s)
{
    return report_between(caller, now_s() - last_s, now_s() + 1);
}

/* Follows a path such as "endpoints.items.0.name". */
static inline json_t *at(json_t *json, const char *path)
{
    for (struct span rest = span_of(path); rest.len;) {
        const struct span name = span_cut(&rest, '.');
        uint64_t index;
        json = span_to_u64(name, &index) ? json_array_get(json, index)
                                         : json_object_getn(json, name.ptr, name.len);
    }
    if (!json)
        fail_msg("the report has no %s", path);
    return json;
}

static inline uint64_t number_at(json_t *json, const char *path)
{
    return (uint64_t)json_integer_value(at(json, path));
}

static inline const char *text_at(json_t *json, const char *path)
{
    return json_string_value(at(json, path));
}
