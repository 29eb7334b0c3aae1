#include "budgets/budgets.h"

#include "base/buf.h"
#include "base/log.h"
#include "keys/key.h"

typedef bool label_test(struct span label, struct span name);

struct search {
    label_test *matches;
    struct span name;
    struct buf subjects; /* of uint64_t, one for each ban that matches */
};

static void collect(void *context, const struct weir_ban *ban)
{
    struct search *search = context;
    if (search->matches(span_of(ban->label), search->name))
        buf_add(&search->subjects, (struct span){(const char *)&ban->subject, sizeof ban->subject});
}

static bool lift_matching(struct budgets *budgets, label_test *matches, struct span name, size_t *lifted,
                          struct error *error)
{
    struct search search = {.matches = matches, .name = name};
    bool ok = budgets->ops->each_ban(budgets, collect, &search, error);
    if (ok && search.subjects.failed)
        ok = error_set(error, "out of memory");

    *lifted = search.subjects.len / sizeof(uint64_t);
    for (size_t i = 0; ok && i < *lifted; i++) {
        uint64_t subject = 0;
        memcpy(&subject, search.subjects.ptr + i * sizeof subject, sizeof subject);
        ok = budgets->ops->lift(budgets, subject, error);
    }
    buf_fini(&search.subjects);
    return ok;
}

static bool is_named(struct span label, struct span name)
{
    struct span value = label;
    span_cut(&value, ':');
    return span_equal(name, label) || span_equal(name, value);
}

bool budgets_lift_named(struct budgets *budgets, struct span name, size_t *lifted, struct error *error)
{
    return lift_matching(budgets, is_named, name, lifted, error);
}

static bool has_part(struct span label, struct span part)
{
    while (label.len)
        if (span_equal(span_cut(&label, ' '), part))
            return true;
    return false;
}

bool budgets_reset_subject(struct budgets *budgets, struct span subject, struct error *error)
{
    return budgets->ops->reset(budgets, subject, error) &&
           lift_matching(budgets, has_part, subject, &(size_t){0}, error);
}

bool budgets_reset_key(struct budgets *budgets, uint64_t id, struct error *error)
{
    char text[sizeof BUDGETS_KEY_PREFIX + KEY_ID_LEN];
    key_id_format(id, put_span(text, SPAN(BUDGETS_KEY_PREFIX)));
    return budgets_reset_subject(budgets, span_of(text), error);
}

bool budgets_warning_is_due(struct budgets_warning *warning, uint64_t count)
{
    if (count == warning->count || weir_now().steady_ns - warning->given_ns < 60 * WEIR_SECOND)
        return false;
    *warning = (struct budgets_warning){count, weir_now().steady_ns};
    return true;
}

void budgets_warn_of_overflow(struct budgets_warning *warning, uint64_t overflows)
{
    if (budgets_warning_is_due(warning, overflows))
        log_warn(
            "a caller has used up its share of the memory cap, or there is no room left, so its new subjects "
            "are refused or share overflow budgets; if this is no flood, raise `memory`");
}
