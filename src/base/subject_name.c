#include "base/subject_name.h"

#include "base/digest.h"
#include "base/macros.h"
#include "base/printable.h"
#include "base/unicode.h"

enum { USER_LONGEST_SHOWN = 128, USER_DIGEST_SHOWN = 16 };

/* Usage and bans keep 255 bytes of a subject, so a long one is spelled as # and its digest. */
void subject_add_user(struct buf *out, struct span claim)
{
    const size_t start = out->len;
    text_add_escaped(out, claim);
    if (out->len - start > USER_LONGEST_SHOWN || span_starts(claim, SPAN("#"))) {
        char digits[2 * USER_DIGEST_SHOWN + 1];
        hex_format(digits, digest_of(claim).bytes, USER_DIGEST_SHOWN);
        out->len = start;
        buf_printf(out, "#%s", digits);
    }
}

bool subject_has_kind(struct span name)
{
    static const struct span KINDS[] = {SPAN_INIT("ip:"),         SPAN_INIT("key:"),   SPAN_INIT("account:"),
                                        SPAN_INIT("credential:"), SPAN_INIT("user:"),  SPAN_INIT("subject:"),
                                        SPAN_INIT("header:"),     SPAN_INIT("param:"), SPAN_INIT("body:"),
                                        SPAN_INIT("claim:")};
    for (size_t at = 0; at < COUNT_OF(KINDS); at++)
        if (name.len > KINDS[at].len && span_starts(name, KINDS[at]))
            return true;
    return false;
}

/* A space that no kind follows is part of a value. */
static struct span first_part(struct span name)
{
    for (size_t at = 0; at < name.len; at++) {
        const struct span rest = span_skip(name, at + 1);
        if (name.ptr[at] == ' ' && (subject_has_kind(rest) || span_starts(rest, SPAN("global:all"))))
            return span_take(name, at);
    }
    return name;
}

bool subject_is_combination(struct span name)
{
    return first_part(name).len < name.len;
}

enum spelling { ESCAPED, FOLDED, AS_USER };

static void add_value(struct buf *out, struct span typed, enum spelling spelling)
{
    struct buf decoded = {0};
    while (typed.len)
        buf_add_char(&decoded, percent_next(&typed));
    const struct span value = buf_span(&decoded);
    if (spelling == AS_USER)
        subject_add_user(out, value);
    else
        text_add_escaped(out, spelling == FOLDED ? unicode_fold_text(value, &decoded) : value);
    out->failed |= decoded.failed;
    buf_fini(&decoded);
}

void subject_add_typed_piece(struct buf *out, struct span typed)
{
    add_value(out, typed, ESCAPED);
}

static bool is_user_digest(struct span value)
{
    for (size_t at = 1; at < value.len; at++)
        if (ascii_hex(value.ptr[at]) < 0)
            return false;
    return value.len == 1 + 2 * USER_DIGEST_SHOWN && value.ptr[0] == '#';
}

/* The value comes after KIND: or KIND:NAME=, and before any @ISSUER. */
static void add_part(struct buf *out, struct span part)
{
    struct span value = part;
    const struct span kind = span_cut(&value, ':');
    const bool is_user = span_equal(kind, SPAN("user")), is_claim = span_equal(kind, SPAN("claim"));
    const bool is_folded = span_equal(kind, SPAN("param")) || span_equal(kind, SPAN("body"));
    const bool is_header = span_equal(kind, SPAN("header"));
    if (is_claim || is_folded || is_header)
        span_cut(&value, '=');
    else if (!is_user && !span_equal(kind, SPAN("account")))
        value.len = 0;
    if (value.len && (is_user || is_claim)) {
        const char *at = memrchr(value.ptr, '@', value.len);
        value.len = at ? (size_t)(at - value.ptr) : 0;
    }
    if (!value.len || (is_user && is_user_digest(value))) {
        buf_add(out, part);
        return;
    }
    const size_t start = (size_t)(value.ptr - part.ptr);
    for (size_t at = 0; at < start; at++)
        buf_add_char(out, is_header ? ascii_lower(part.ptr[at]) : part.ptr[at]);
    add_value(out, value, is_user ? AS_USER : is_folded ? FOLDED : ESCAPED);
    buf_add(out, span_skip(part, start + value.len));
}

void subject_add_typed(struct buf *out, struct span typed)
{
    while (subject_has_kind(typed) && !span_starts(typed, SPAN("subject:"))) {
        const struct span part = first_part(typed);
        add_part(out, part);
        if (part.len == typed.len)
            return;
        buf_add_char(out, ' ');
        typed = span_skip(typed, part.len + 1);
    }
    buf_add(out, typed);
}

bool subject_is_spelled(struct span name, struct span typed)
{
    struct buf spelled = {0};
    subject_add_typed(&spelled, typed);
    const bool is_same = span_equal(name, typed) || span_equal(name, buf_span(&spelled));
    buf_fini(&spelled);
    return is_same;
}
