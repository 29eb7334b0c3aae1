#include "keys/overrides.h"

/* Whether one of the limits from position `from` on is about `name`. */
static bool mentioned(const struct override_edit *edit, size_t from, struct span name)
{
    for (size_t i = from; i < edit->limit_count; i++) {
        struct span text = span_of(edit->limits[i]);
        if (span_equal(span_trim(span_cut(&text, '=')), name))
            return true;
    }
    return false;
}

static bool overridden(struct span overrides, struct span name)
{
    for (struct limit_override override; key_override_next(&overrides, &override);)
        if (span_equal(override.name, name))
            return true;
    return false;
}

static bool has_limit(struct limits limits, struct span name)
{
    for (size_t i = 0; i < limits.count; i++)
        if (span_equal(limits.at[i]->name, name))
            return true;
    return false;
}

static bool check_in_any_tier(const struct limit_override *override, const struct config *config,
                              struct error *error)
{
    struct error other;
    for (size_t i = 0; i < config->tier_count; i++)
        if (override_check(override, config, &config->tiers[i], &other))
            return true;
    /* Why it does not suit a tier that has the limit, if any has. */
    const struct tier *nearest = config->default_tier;
    for (size_t i = 0; i < config->tier_count; i++)
        if (has_limit(config->tiers[i].limits, override->name))
            nearest = &config->tiers[i];
    return override_check(override, config, nearest, error);
}

static bool read_override(const struct override_edit *edit, const char *text, struct limit_override *override,
                          struct error *error)
{
    if (!override_parse(span_of(text), override, error))
        return error_set(error, "the limit \"%.80s\": %s", text, error->text);
    override->owner = edit->owner;
    if (edit->tier)
        return override_check(override, edit->config, edit->tier, error);
    return check_in_any_tier(override, edit->config, error);
}

bool overrides_edit(const struct override_edit *edit, struct span *overrides, struct buf *room,
                    struct error *error)
{
    struct limit_override override;
    size_t count = 0;
    buf_clear(room);
    for (struct span rest = *overrides; key_override_next(&rest, &override);) {
        if (!mentioned(edit, 0, override.name)) {
            key_override_add(room, &override);
            count++;
        }
    }
    for (size_t i = 0; i < edit->limit_count; i++) {
        struct span value = span_of(edit->limits[i]);
        const struct span name = span_trim(span_cut(&value, '='));
        if (mentioned(edit, i + 1, name))
            return error_set(error, "the limit \"%.*s\" is given twice; keep one", SPAN_ARG(name));
        if (span_iequal(span_trim(value), SPAN("default"))) {
            if (overridden(*overrides, name) || has_limit(edit->config->all_limits, name))
                continue;
            return error_set(error, "there is no limit \"%.*s\"; weir check lists them", SPAN_ARG(name));
        }
        if (!read_override(edit, edit->limits[i], &override, error))
            return false;
        key_override_add(room, &override);
        count++;
    }
    *overrides = buf_span(room);
    if (count > KEY_OVERRIDES_MOST)
        return error_set(error, "it may override %d limits at most; give it a tier of its own",
                         KEY_OVERRIDES_MOST);
    return !room->failed || error_set(error, "out of memory");
}
