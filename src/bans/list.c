#include "bans/list.h"

#define FORMAT_NAME "weir bans "
#define FORMAT_LINE FORMAT_NAME "1\n"

int ban_compare_subjects(const void *left, const void *right)
{
    const struct span *a = left, *b = right;
    const int order = a->len && b->len ? memcmp(a->ptr, b->ptr, MIN(a->len, b->len)) : 0;
    return order ? order : (a->len > b->len) - (a->len < b->len);
}

bool ban_next(struct span *lines, struct ban *ban)
{
    struct span line = span_cut(lines, '\n');
    ban->subject = span_cut(&line, '\t');
    return span_to_u64(span_cut(&line, '\t'), &ban->until_ms) &&
           span_to_u64(span_cut(&line, '\t'), &ban->keep_ms) && span_to_u64(line, &ban->edited_us);
}

void ban_put(struct buf *lines, const struct ban *ban)
{
    const uint64_t times[] = {ban->until_ms, ban->keep_ms, ban->edited_us};
    buf_add(lines, ban->subject);
    for (size_t at = 0; at < COUNT_OF(times); at++) {
        buf_add_char(lines, '\t');
        buf_add_u64(lines, times[at]);
    }
    buf_add_char(lines, '\n');
}

static bool are_sound(struct span lines)
{
    struct span previous = {0};
    for (struct ban ban; lines.len; previous = ban.subject)
        if (!ban_next(&lines, &ban) || ban_compare_subjects(&previous, &ban.subject) >= 0 ||
            ban.until_ms > ban.keep_ms || ban.edited_us > INT64_MAX)
            return false;
    return true;
}

bool ban_list_open(struct span text, struct span *lines, struct error *error)
{
    const bool is_ours = span_starts(text, SPAN(FORMAT_LINE));
    *lines = is_ours ? span_skip(text, strlen(FORMAT_LINE)) : (struct span){0};
    if (!is_ours && span_starts(text, SPAN(FORMAT_NAME)))
        return error_set(error, "a newer Weir wrote the list of bans; upgrade Weir");
    if (text.len && (!is_ours || text.len > BAN_LIST_MOST_BYTES || !are_sound(*lines)))
        return error_set(error, "the list of bans is damaged; restore it from a backup");
    return true;
}

/* Returns how many edits took effect. */
static size_t merge(struct buf *text, struct span lines, struct span edits, uint64_t now_ms, bool keeps_ended)
{
    size_t applied = 0;
    struct ban old, edit;
    bool has_old = ban_next(&lines, &old), has_edit = ban_next(&edits, &edit);
    buf_clear(text);
    buf_add(text, SPAN(FORMAT_LINE));
    while (has_old || has_edit) {
        int order = has_old ? -1 : 1;
        if (has_old && has_edit)
            order = ban_compare_subjects(&old.subject, &edit.subject);
        const bool edit_wins = order > 0 || (order == 0 && edit.edited_us > old.edited_us);
        struct ban ban = edit_wins ? edit : old;
        if (order == 0)
            ban.keep_ms = MAX(old.keep_ms, edit.keep_ms);
        const bool is_kept = (keeps_ended ? ban.keep_ms : ban.until_ms) > now_ms;
        if (is_kept)
            ban_put(text, &ban);
        applied += edit_wins && (is_kept || order == 0);
        if (order <= 0)
            has_old = ban_next(&lines, &old);
        if (order >= 0)
            has_edit = ban_next(&edits, &edit);
    }
    return applied;
}

bool ban_list_merge(struct buf *text, struct span lines, struct span edits, uint64_t now_ms, size_t *applied,
                    struct error *error)
{
    *applied = merge(text, lines, edits, now_ms, true);
    if (text->len > BAN_LIST_MOST_BYTES)
        *applied = merge(text, lines, edits, now_ms, false);
    if (text->failed)
        return error_set(error, "out of memory");
    return text->len <= BAN_LIST_MOST_BYTES ||
           error_set(error,
                     "the list of bans would be over %d MiB, or about 500,000 networks; lift some first",
                     BAN_LIST_MOST_BYTES >> 20);
}
