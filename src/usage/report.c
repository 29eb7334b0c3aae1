#include "usage/report.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/rfc3339.h"
#include "usage/advice.h"

json_t *json_time(uint64_t wall_ns)
{
    char text[RFC3339_SIZE];
    return json_string(rfc3339_format(wall_ns, text).ptr);
}

json_t *usage_with_counts(json_t *object, const struct counts *counts)
{
    json_object_set_new(object, "admitted", json_integer((json_int_t)counts->admitted));
    json_object_set_new(object, "refused", json_integer((json_int_t)counts->refused));
    json_object_set_new(object, "rejected", json_integer((json_int_t)counts->rejected));
    json_object_set_new(object, "units", json_integer((json_int_t)counts->units));
    json_object_set_new(object, "peak", json_integer((json_int_t)counts->peak));
    return object;
}

static json_t *series_json(const struct usage_sum *sum)
{
    json_t *series = json_array();
    const struct counts *point = sum->points;
    for (uint64_t time_s = sum->range.from_s; time_s < sum->range.to_s; time_s += sum->step_s)
        json_array_append_new(series,
                              usage_with_counts(json_pack("{sI}", "time", (json_int_t)time_s), point++));
    return series;
}

/* Takes the next field of a name. NULL if a damaged page made it invalid UTF-8. */
static json_t *take_field(struct span *name)
{
    const struct span field = span_cut(name, NAME_SEPARATOR);
    return json_stringn(field.len ? field.ptr : "", field.len);
}

static json_t *item_json(const struct item *item)
{
    struct span name = item->name;
    return usage_with_counts(
        json_pack("{so sI}", "name", take_field(&name), "error", (json_int_t)item->error), &item->counts);
}

/* What refusals and advice have in common. Leaves in `rest` what follows the call site. */
static json_t *note_json(const struct item *item, const char *second_field, struct span *rest)
{
    json_t *note = json_pack("{so sI}", "time", json_time(item->time_s * NS_PER_S), "count",
                             (json_int_t)counts_requests(&item->counts));
    const char *const fields[] = {"caller", second_field, "endpoint", "call_site"};
    *rest = item->name;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_object_set_new(note, fields[i], take_field(rest));
    return note;
}

static json_t *refusal_json(const struct item *item)
{
    struct span rest;
    json_t *refusal = note_json(item, "limit", &rest);
    json_object_set_new(refusal, "address", take_field(&rest));
    json_object_set_new(refusal, "error", json_integer((json_int_t)item->error));
    return refusal;
}

json_t *usage_limit_count_json(const struct item *item)
{
    struct span rest = item->name;
    json_t *caller = take_field(&rest);
    rest = span_cut(&rest, '@'); /* what follows tells budgets of one name apart */
    return json_pack("{so so so sI sI}", "time", json_time(item->time_s * NS_PER_S), "caller", caller,
                     "limit", take_field(&rest), "count", (json_int_t)item->counts.refused, "error",
                     (json_int_t)item->error);
}

static json_t *advice_json(const struct item *item)
{
    struct span rest = item->name;
    span_cut(&rest, NAME_SEPARATOR);
    const struct advice_kind *kind = advice_kind_named(span_cut(&rest, NAME_SEPARATOR));
    if (!kind)
        return NULL;
    json_t *advice = note_json(item, "kind", &rest);
    json_t *evidence = json_sprintf("%" PRIu64 "%s%" PRIu64 "%s", counts_requests(&item->counts),
                                    kind->after_count, item->measure, kind->after_measure);
    json_object_update_new(advice, json_pack("{sI ss so ss}", "measure", (json_int_t)item->measure, "title",
                                             kind->title, "evidence", evidence, "remedy", kind->remedy));
    return advice;
}

static json_t *list_json(const struct top *top, json_t *(*to_json)(const struct item *item))
{
    json_t *list = json_array();
    for (size_t i = 0; i < top_count(top); i++)
        json_array_append_new(list, to_json(&top_items(top)[i]));
    return list;
}

static json_t *unlisted_json(const struct summary *summary)
{
    const struct top *refusals = &summary->tops[TOP_REFUSALS];
    uint64_t unlisted = summary->counts.refused;
    for (size_t i = 0; i < top_count(refusals); i++)
        unlisted -= MIN(unlisted, top_items(refusals)[i].counts.refused);
    return json_pack("{sI sb sb}", "refusals", (json_int_t)unlisted, "refused_by",
                     summary->tops[TOP_LIMITS].error > 0, "shadow", summary->tops[TOP_SHADOW].error > 0);
}

static json_t *top_json(const struct summary *summary, enum top_kind kind)
{
    const struct top *top = &summary->tops[kind];
    uint64_t other = kind != TOP_CALLERS || summary->whole_gateway ? counts_requests(&summary->counts) : 0;
    for (size_t i = 0; i < top_count(top); i++)
        other -= counts_requests(&top_items(top)[i].counts);
    return json_pack("{so sI sI}", "items", list_json(top, item_json), "other", (json_int_t)other, "error",
                     (json_int_t)top->error);
}

json_t *usage_sum_report(const struct usage_sum *sum, struct error *error)
{
    const struct summary *summary = &sum->summary;
    /* clang-format off */
    json_t *json = json_pack("{sI sI sI so so so so so so so so so so}",
        "from", (json_int_t)sum->range.from_s,
        "to", (json_int_t)sum->range.to_s,
        "step", (json_int_t)sum->step_s,
        "totals", usage_with_counts(json_object(), &summary->counts),
        "series", series_json(sum),
        "endpoints", top_json(summary, TOP_ENDPOINTS),
        "call_sites", top_json(summary, TOP_CALL_SITES),
        "callers", top_json(summary, TOP_CALLERS),
        "refusals", list_json(&summary->tops[TOP_REFUSALS], refusal_json),
        "refused_by", list_json(&summary->tops[TOP_LIMITS], usage_limit_count_json),
        "unlisted", unlisted_json(summary),
        "shadow", list_json(&summary->tops[TOP_SHADOW], refusal_json),
        "advice", list_json(&summary->tops[TOP_ADVICE], advice_json));
    /* clang-format on */
    if (!json)
        error_format(error, "out of memory while reading usage");
    return json;
}

json_t *usage_report(struct usage *usage, const struct usage_query *query, struct error *error)
{
    struct usage_sum sum;
    if (!usage_sum_init(&sum, usage, query, USAGE_REPORT_LISTS, error))
        return NULL;
    json_t *json = usage_sum_report(&sum, error);
    usage_sum_fini(&sum);
    return json;
}
