#include "gateway/queue.h"

#include "base/clock.h"

/* A displaced request is retried after this, so that it does not win back the room that it has made. */
#define DISPLACED_WAIT_NS (25 * NS_PER_MS)

static struct waiter *waiter_of(struct list *link)
{
    return CONTAINER_OF(link, struct waiter, link);
}

/* False if its time has changed meanwhile, as follow_moves will find. */
static bool release(struct waiter *waiter)
{
    struct waitlist_entry *entry = &waiter->entry;
    if (entry->count) {
        lock_take(&entry->watcher->waitlist->lock);
        const bool has_moved = !list_empty(&entry->moved), is_displaced = entry->displaced;
        if (!has_moved && !is_displaced) {
            waitlist_serve(entry);
            waitlist_remove(entry);
        }
        lock_release(&entry->watcher->waitlist->lock);
        if (is_displaced) {
            queue_give_up(waiter);
            waiter->displaced(waiter);
            return true;
        }
        if (has_moved)
            return false;
    }
    list_remove(&waiter->link);
    waiter->released(waiter);
    return true;
}

static void release_due(uv_timer_t *timer)
{
    struct queue *queue = CONTAINER_OF(timer, struct queue, timer);
    const uint64_t now_ns = weir_now().steady_ns;
    while (!list_empty(&queue->waiters)) {
        struct waiter *first = waiter_of(queue->waiters.next);
        if (first->due_ns > now_ns) {
            uv_timer_start(timer, release_due, divide_up(first->due_ns - now_ns, NS_PER_MS), 0);
            return;
        }
        if (!release(first))
            return;
    }
}

/* Behind the last that is due no later, searching either way from `next`. */
static void insert_near(struct queue *queue, struct list *next, struct waiter *waiter)
{
    while (next != &queue->waiters && waiter_of(next)->due_ns <= waiter->due_ns)
        next = next->next;
    while (next->prev != &queue->waiters && waiter_of(next->prev)->due_ns > waiter->due_ns)
        next = next->prev;
    list_append(next, &waiter->link);
}

static void follow_moves(uv_async_t *wake)
{
    struct queue *queue = CONTAINER_OF(wake, struct queue, watcher.wake);
    lock_take(&queue->watcher.waitlist->lock);
    for (struct list *moved; (moved = list_shift(&queue->watcher.moved));) {
        struct waiter *waiter = CONTAINER_OF(moved, struct waiter, entry.moved);
        struct list *next = waiter->link.next;
        if (waiter->entry.displaced)
            waiter->due_ns = MIN(waiter->due_ns, weir_now().steady_ns + DISPLACED_WAIT_NS);
        else
            waiter->due_ns = waitlist_due(&waiter->entry);
        list_remove(&waiter->link);
        insert_near(queue, next, waiter);
    }
    lock_release(&queue->watcher.waitlist->lock);
    release_due(&queue->timer);
}

void queue_init(struct queue *queue, uv_loop_t *loop, struct waitlist *waitlist)
{
    queue->watcher.waitlist = waitlist;
    list_init(&queue->watcher.moved);
    list_init(&queue->waiters);
    uv_timer_init(loop, &queue->timer);
    uv_async_init(loop, &queue->watcher.wake, follow_moves); /* cannot fail: the loop has its eventfd */
}

void queue_close(struct queue *queue)
{
    uv_close((uv_handle_t *)&queue->timer, NULL);
    uv_close((uv_handle_t *)&queue->watcher.wake, NULL);
}

void queue_join(struct queue *queue, struct waiter *waiter, struct weir_charge *charges, size_t count,
                uint64_t decided_ns)
{
    waiter->queue = queue;
    waiter->entry = (struct waitlist_entry){.watcher = &queue->watcher, .tenant = waiter->tenant};
    list_init(&waiter->entry.moved);
    if (waiter->due_ns > decided_ns) {
        lock_take(&queue->watcher.waitlist->lock);
        waitlist_add(&waiter->entry, charges, count, decided_ns, waiter->due_ns);
        if (waiter->entry.count)
            waiter->due_ns = waitlist_due(&waiter->entry);
        lock_release(&queue->watcher.waitlist->lock);
    }

    /* Search from whichever end is nearer in time: most join at the back, or are due at once. */
    struct list *const head = &queue->waiters;
    struct list *next = head;
    if (!list_empty(head) &&
        waiter->due_ns < waiter_of(head->next)->due_ns / 2 + waiter_of(head->prev)->due_ns / 2)
        next = head->next;
    insert_near(queue, next, waiter);
    release_due(&queue->timer);
}

/* The refund is under the lock, since a bucket takes its places back only from the last one forwards. */
void queue_give_up(struct waiter *waiter)
{
    struct waitlist *waitlist = waiter->queue->watcher.waitlist;
    list_remove(&waiter->link);
    lock_take(&waitlist->lock);
    waitlist_yield(&waiter->entry, weir_now().steady_ns);
    waitlist_remove(&waiter->entry);
    waiter->gave_up(waiter);
    lock_release(&waitlist->lock);
}
