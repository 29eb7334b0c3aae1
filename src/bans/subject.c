#include "bans/subject.h"

#include <stdlib.h>

#include "bans/list.h"
#include "base/printable.h"
#include "base/subject_name.h"
#include "keys/key.h"

void ban_subjects_fini(struct ban_subjects *subjects)
{
    buf_fini(&subjects->text);
    buf_fini(&subjects->sorted);
}

bool ban_subject_network(struct span subject, struct cidr *network)
{
    struct error ignored;
    return span_starts(subject, SPAN(BAN_NETWORK_PREFIX)) &&
           cidr_parse(span_skip(subject, strlen(BAN_NETWORK_PREFIX)), network, &ignored);
}

static bool put_network(struct buf *out, struct span text, struct error *error)
{
    struct cidr network;
    char spelled[IP_TEXT_SIZE];
    if (!cidr_parse(text, &network, error))
        return false;
    buf_add(out, SPAN(BAN_NETWORK_PREFIX));
    buf_add(out, ip_format(&network.first, spelled));
    if (network.bits < 128)
        buf_printf(out, "/%u", ip_is_v4(&network.first) ? network.bits - 96 : network.bits);
    return true;
}

static bool put_key(struct buf *out, struct span text, struct error *error)
{
    uint64_t id;
    char spelled[KEY_ID_LEN + 1];
    if (!key_id_parse(text, &id))
        return error_set(error,
                         "a key is named by its id, such as k_0123456789abcdef; weir key list shows it");
    key_id_format(id, spelled);
    buf_printf(out, "key:%s", spelled);
    return true;
}

/* Anything else would be a credential in the clear. */
static bool is_digest(struct span text)
{
    enum { DIGITS = 24 };
    for (size_t at = 0; at < text.len; at++)
        if (ascii_hex(text.ptr[at]) < 0 || ascii_lower(text.ptr[at]) != text.ptr[at])
            return false;
    return text.len == DIGITS;
}

/* Anything else would be stored and never match. */
static bool ends_in_issuer(struct span user)
{
    const char *at = memrchr(user.ptr, '@', user.len);
    const struct span issuer = at ? span_skip(user, (size_t)(at - user.ptr) + 1) : (struct span){0};
    return issuer.len && issuer.ptr[issuer.len - 1] != '/' && !span_istarts(issuer, SPAN("https://")) &&
           !span_istarts(issuer, SPAN("http://"));
}

static bool looks_like_address(struct span name)
{
    const struct span start = span_cut(&name, span_has_any(name, ".") ? '.' : ':');
    for (size_t at = 0; at < start.len; at++)
        if (ascii_hex(start.ptr[at]) < 0 && start.ptr[at] != ':')
            return false;
    return name.len > 0;
}

static bool put_subject(struct buf *out, struct span name, struct error *error)
{
    struct span value = name;
    const struct span kind = span_cut(&value, ':');
    const bool is_combination = subject_is_combination(name);
    if (name.len > BAN_SUBJECT_MOST)
        return error_set(error, "a subject may have at most %d bytes", BAN_SUBJECT_MOST);
    if (span_starts(name, SPAN("k_")) || span_starts(name, SPAN(SECRET_PREFIX)))
        return put_key(out, name, error);
    if (looks_like_address(name))
        return put_network(out, name, error);
    if (!subject_has_kind(name))
        return error_set(error,
                         "write an address, a network, a key's id, or a subject with its kind, such as "
                         "account:acme or subject:user-7");
    if (span_equal(kind, SPAN("ip")) && !is_combination)
        return put_network(out, value, error);
    if (span_equal(kind, SPAN("key")) && !is_combination)
        return put_key(out, value, error);
    if (span_equal(kind, SPAN("user")) && !is_combination && !ends_in_issuer(value))
        return error_set(error, "write a user as user:SUBJECT@ISSUER, without the issuer's https:// or "
                                "closing slash, such as user:42@login.example.com");
    if (span_equal(kind, SPAN("credential")) && !is_digest(span_cut(&value, ' ')))
        return error_set(error, "a credential is named by its digest, as the dashboard and the log show it");
    if (name.len >= SECRET_SIZE && secret_looks_generated(span_skip(name, name.len - (SECRET_SIZE - 1))))
        return error_set(error, "this holds a key's secret; name the key by its id");
    struct buf spelled = {0};
    subject_add_typed(&spelled, name);
    text_add_printable(out, buf_span(&spelled));
    out->failed |= spelled.failed;
    buf_fini(&spelled);
    return true;
}

bool ban_subjects_add(struct ban_subjects *subjects, struct span name, struct error *error)
{
    if (!put_subject(&subjects->text, name, error))
        return false;
    buf_add_char(&subjects->text, '\n');
    return true;
}

void ban_subjects_add_as_written(struct ban_subjects *subjects, struct span name)
{
    text_add_printable(&subjects->text, name);
    buf_add_char(&subjects->text, '\n');
}

/* After a kind, a # can be part of the subject, so there a comment needs a blank before it. */
static struct span without_remarks(struct span line)
{
    const bool is_named = subject_has_kind(line);
    for (size_t at = 0; at < line.len; at++)
        if ((line.ptr[at] == '#' || line.ptr[at] == ';') && (!is_named || ascii_blank(line.ptr[at - 1])))
            line.len = at;
    line = span_trim(line);
    size_t end = 0;
    while (end < line.len && !ascii_blank(line.ptr[end]))
        end++;
    uint64_t score;
    return !is_named && span_to_u64(span_trim(span_skip(line, end)), &score) ? span_take(line, end) : line;
}

static struct span cut_line(struct span *file)
{
    size_t end = 0;
    while (end < file->len && file->ptr[end] != '\n' && file->ptr[end] != '\r')
        end++;
    const struct span line = span_take(*file, end), rest = span_skip(*file, end);
    *file = span_skip(rest, span_starts(rest, SPAN("\r\n")) ? 2 : MIN(rest.len, 1));
    return line;
}

bool ban_subjects_read(struct ban_subjects *subjects, struct span file, struct error *error)
{
    if (file.len && (memchr(file.ptr, '\0', file.len) || span_starts(file, SPAN("\x1f\x8b"))))
        return error_set(error, "1: this is not plain text; unpack it, or convert it to UTF-8");
    for (size_t number = 1; file.len; number++) {
        struct span line = cut_line(&file);
        if (span_starts(line, SPAN("\xef\xbb\xbf"))) /* also further down, where files were joined */
            line = span_skip(line, 3);
        line = without_remarks(span_trim(line));
        if (line.len && !ban_subjects_add(subjects, line, error))
            return error_set(error, "%zu: %s", number, error->text);
    }
    return true;
}

const struct span *ban_subjects_sort(struct ban_subjects *subjects, size_t *count)
{
    struct buf *sorted = &subjects->sorted;
    buf_clear(sorted);
    buf_reserve(sorted, 1);
    for (struct span rest = buf_span(&subjects->text); rest.len;) {
        const struct span subject = span_cut(&rest, '\n');
        buf_add(sorted, (struct span){(const char *)&subject, sizeof subject});
    }
    if (sorted->failed || subjects->text.failed)
        return NULL;
    struct span *all = (void *)sorted->ptr;
    qsort(all, sorted->len / sizeof *all, sizeof *all, ban_compare_subjects);
    *count = 0;
    for (size_t at = 0; at < sorted->len / sizeof *all; at++)
        if (*count == 0 || !span_equal(all[*count - 1], all[at]))
            all[(*count)++] = all[at];
    return all;
}
