#include "client/delivery.h"

#include <assert.h>

#include "http/link.h"
#include "http/parameter.h"

/* The job itself, then each follower. */
static struct job *next_member(struct job *leader, struct job *member)
{
    struct list *followers = &leader->reuse.followers;
    struct list *link = member == leader ? followers->next : member->reuse.link.next;
    return link == followers ? NULL : CONTAINER_OF(link, struct job, reuse.link);
}

static bool write_to_all(struct job *job, struct span piece)
{
    assert(job->released);
    bool wanted = false;
    for (struct job *member = job; member; member = next_member(job, member)) {
        if (!member->code && piece.len && !member->sink->write(member, piece))
            member->code = CURLE_WRITE_ERROR;
        wanted |= !member->code;
    }
    cache_writer_add(&job->reuse.writer, piece);
    return wanted;
}

bool delivery_release(struct job *job)
{
    if (job->released)
        return true;
    job->released = true;
    if (reuse_accept(&job->reuse, &job->response.head))
        reuse_begin_storing(&job->reuse, &job->response);
    for (struct job *member = job; member; member = next_member(job, member)) {
        if (member != job && !header_block_assign(&member->response, buf_span(&job->response.text)))
            member->code = CURLE_OUT_OF_MEMORY;
        if (!member->code && !member->sink->begin(member))
            member->code = CURLE_WRITE_ERROR;
    }
    return write_to_all(job, buf_span(&job->held));
}

bool delivery_write(struct job *job, struct span piece)
{
    if (!job->released && job->held.len + piece.len <= HELD_BYTES && buf_reserve(&job->held, piece.len)) {
        buf_add(&job->held, piece);
        return true;
    }
    return delivery_release(job) && write_to_all(job, piece);
}

bool delivery_rewind(struct job *job)
{
    cache_writer_discard(&job->reuse.writer);
    if (!job->released)
        return true;
    bool clean = true;
    for (struct job *member = job; member; member = next_member(job, member))
        clean &= member->sink->rewind(member);
    if (clean) {
        job->released = false;
        reuse_lead(&job->reuse);
    }
    return clean;
}

static bool write_stored_body(struct job *job)
{
    FILE *file = job->reuse.stored.file;
    char piece[16 << 10];
    for (size_t len; (len = fread(piece, 1, sizeof piece, file));)
        if (!write_to_all(job, (struct span){piece, len}))
            return false;
    return !ferror(file);
}

void delivery_from_cache(struct job *job, const struct http_head *not_modified)
{
    job->cached = true;
    buf_clear(&job->held);
    if (reuse_stored_head(&job->reuse, not_modified, &job->response) && delivery_release(job) &&
        write_stored_body(job)) {
        delivery_finish(job, CURLE_OK);
        return;
    }
    error_format(&job->error, "cannot read the cached response");
    delivery_finish(job, CURLE_READ_ERROR);
}

static void find_next_page(struct job *job)
{
    HTTP_EACH_FIELD (field, &job->response.head) {
        struct span rest = field->value;
        for (struct link link; field->id == FIELD_LINK && link_next(&rest, &link);) {
            /* Sentry always names a next page, and says whether it has anything. */
            if (!link_has_relation(&link, SPAN("next")) ||
                span_iequal(http_parameter(link.parameters, SPAN("results")), SPAN("false")))
                continue;
            struct url url;
            struct error ignored;
            /* A bad target is passed on as it is, to fail whoever follows it. */
            const bool bad = url_init(&url, &job->request.url, link.target, &ignored);
            buf_add(&job->next_page, bad ? link.target : buf_span(&url.text));
            url_fini(&url);
            return;
        }
    }
}

static CURLcode conclude(struct job *job)
{
    const unsigned status = job->response.head.status;
    if (delivery_release(job))
        cache_writer_commit(&job->session->reuse.cache, &job->reuse.writer);
    if (status < 400) {
        find_next_page(job);
        return CURLE_OK;
    }
    const struct error why_no_retry = job->error;
    struct error tries = {""};
    if (job->attempts > 1)
        error_format(&tries, " after %u attempts", job->attempts);
    error_format(&job->error, "HTTP %u%s%s%s", status, tries.text, *why_no_retry.text ? "; " : "",
                 why_no_retry.text);
    return CURLE_HTTP_RETURNED_ERROR;
}

static void retire(struct job *job, CURLcode code)
{
    if (job->code)
        error_format(&job->error, "the response could not be stored");
    else
        job->code = code;
    reuse_end(&job->reuse);
    list_remove(&job->link);
    list_append(&job->session->finished, &job->link);
}

void delivery_finish(struct job *job, CURLcode code)
{
    assert(!job->easy && !job->paced.in_flight && list_empty(&job->paced.link));
    if (code == CURLE_OK)
        code = conclude(job);
    buf_fini(&job->held);
    LIST_EACH (link, &job->reuse.followers) {
        struct job *follower = CONTAINER_OF(link, struct job, reuse.link);
        follower->error = job->error;
        follower->allowance = job->allowance;
        follower->cached = job->cached;
        buf_add(&follower->next_page, buf_span(&job->next_page));
        retire(follower, code);
    }
    retire(job, code);
}
