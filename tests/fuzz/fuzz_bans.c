/* A blocklist's file, and a stored list of bans. */
#include <assert.h>

#include "bans/set.h"
#include "bans/subject.h"
#include "fuzz.h"

/* Whatever can be added can be stored, read back and found, and adding it again changes nothing. */
static void store(struct span edits)
{
    struct buf text = {0}, again = {0};
    struct span lines;
    struct error error;
    size_t applied;
    const bool stored = ban_list_merge(&text, (struct span){0}, edits, 0, &applied, &error) &&
                        ban_list_open(buf_span(&text), &lines, &error) &&
                        ban_list_merge(&again, lines, edits, 0, &applied, &error);
    assert(stored && applied == 0 && span_equal(buf_span(&text), buf_span(&again)));
    struct ban_set *set = ban_set_new(lines, 0);
    for (const struct ban *ban = set->bans; ban < set->bans + set->count; ban++) {
        struct cidr network;
        const struct ban *found = ban_subject_network(ban->subject, &network)
                                      ? ban_set_find_address(set, &network.first)
                                      : ban_set_find_subject(set, ban->subject);
        assert(found && found->until_ms >= ban->until_ms);
    }
    ban_set_release(set);
    buf_fini(&text);
    buf_fini(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct span bytes = {(const char *)data, size};
    struct error error;
    struct span lines;
    if (ban_list_open(bytes, &lines, &error))
        store(lines);

    struct ban_subjects subjects = {0};
    struct buf edits = {0};
    size_t count;
    ban_subjects_read(&subjects, bytes, &error);
    const struct span *sorted = ban_subjects_sort(&subjects, &count);
    for (size_t at = 0; at < count; at++)
        ban_put(&edits, &(struct ban){sorted[at], 1, 1, 1});
    store(buf_span(&edits));
    buf_fini(&edits);
    ban_subjects_fini(&subjects);
    return 0;
}
