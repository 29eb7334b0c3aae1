#include "client/delivery.h"

#include "client/freshness.h"
#include "http/idempotence.h"
#include "http/link.h"

/* The job itself, then each follower. */
static struct job *next_member(struct job *leader, struct job *member)
{
    struct list *link = member == leader ? leader->followers.next : member->link.next;
    return link == &leader->followers ? NULL : CONTAINER_OF(link, struct job, link);
}

static bool write_to_all(struct job *job, struct span piece)
{
    bool wanted = false;
    for (struct job *member = job; member; member = next_member(job, member)) {
        if (!member->code && piece.len && !member->sink->write(member, piece))
            member->code = CURLE_WRITE_ERROR;
        wanted |= !member->code;
    }
    if (piece.len)
        cache_draft_add(&job->draft, piece);
    return wanted;
}

/* Whoever reads after a write must not get what was read before it. */
static void outdate_reads(struct session *session)
{
    LIST_EACH (link, &session->running) {
        struct job *job = CONTAINER_OF(link, struct job, link);
        job->shareable &= !job->easy;
    }
}

void delivery_invalidate(struct job *job)
{
    struct cache *cache = &job->session->cache;
    if (job->stored.file && freshness_supersedes(&job->response.head, &job->stored.headers.head)) {
        cache_forget(cache, &job->key);
        job->shareable &= job->response.head.status != 304; /* or it would be stored again */
    }
    if (job->response.head.status >= 400 || http_request_safe(&job->request.headers.head))
        return;
    outdate_reads(job->session);
    if (cache->folder)
        cache_outdate(cache, buf_span(&job->request.url.text));
}

static void begin_draft(struct job *job)
{
    struct cache *cache = &job->session->cache;
    const struct http_head *head = &job->response.head;
    if (job->cached && !(job->has_head && cache_entry_needs_update(&job->stored, head)))
        return;
    if (job->shareable && freshness_storable(head))
        cache_draft_begin(cache, &job->key, &job->response, job->asked_ns, &job->draft);
    else if (job->cached)
        cache_forget(cache, &job->key);
}

void delivery_dismiss_followers(struct job *job)
{
    for (struct list *link; (link = list_shift(&job->followers));)
        list_append(&job->session->dismissed, link);
}

bool delivery_release(struct job *job)
{
    if (job->released)
        return true;
    job->released = true;
    const bool merges = freshness_allows_merging(&job->response.head, clock_wall_ns());
    if (job->shareable)
        unmerged_note(&job->session->unmerged, &job->key, merges);
    if (!merges)
        delivery_dismiss_followers(job);
    if (job->session->cache.folder)
        begin_draft(job);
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
    bool clean = true;
    cache_draft_discard(&job->draft);
    for (struct job *member = job; job->released && member; member = next_member(job, member))
        clean &= member->sink->rewind(member);
    job->released = !clean;
    return clean;
}

void delivery_from_cache(struct job *job)
{
    struct buf head = {0};
    if (job->has_head)
        freshness_put_head(&head, &job->stored.headers, &job->response.head);
    else
        freshness_put_aged_head(&head, &job->stored.headers, job->stored.asked_ns, clock_wall_ns());
    bool good = !head.failed && header_block_assign(&job->response, buf_span(&head));
    buf_fini(&head);
    job->cached = true;
    buf_clear(&job->held);
    good = good && delivery_release(job);
    char piece[16 << 10];
    for (size_t len; good && (len = fread(piece, 1, sizeof piece, job->stored.file));)
        good = write_to_all(job, (struct span){piece, len});
    good = good && !ferror(job->stored.file);
    if (!good)
        error_format(&job->error, "cannot read the cached response");
    delivery_finish(job, good ? CURLE_OK : CURLE_READ_ERROR);
}

static void find_next_page(struct job *job)
{
    HTTP_EACH_FIELD (field, &job->response.head) {
        struct span rest = field->value;
        for (struct link link; field->id == FIELD_LINK && link_next(&rest, &link);) {
            if (!link_has_relation(&link, SPAN("next")))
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
        cache_draft_commit(&job->session->cache, &job->draft);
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
    list_remove(&job->link);
    list_append(&job->session->finished, &job->link);
}

void delivery_finish(struct job *job, CURLcode code)
{
    if (code == CURLE_OK)
        code = conclude(job);
    cache_draft_discard(&job->draft);
    cache_entry_fini(&job->stored);
    buf_fini(&job->held);
    LIST_EACH (link, &job->followers) {
        struct job *follower = CONTAINER_OF(link, struct job, link);
        follower->error = job->error;
        follower->allowance = job->allowance;
        follower->cached = job->cached;
        buf_add(&follower->next_page, buf_span(&job->next_page));
        retire(follower, code);
    }
    retire(job, code);
}
