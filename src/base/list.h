/* An intrusive ring. Heads and members have one type, and a member that is in no list points to itself. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

struct list {
    struct list *prev, *next;
};

static inline void list_init(struct list *list)
{
    list->prev = list->next = list;
}

/* Of a head: it has no members. Of a member: it is in no list. */
static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

static inline void list_append(struct list *head, struct list *member)
{
    member->prev = head->prev;
    member->next = head;
    head->prev->next = member;
    head->prev = member;
}

/* Harmless on a member that is in no list. */
static inline void list_remove(struct list *member)
{
    member->prev->next = member->next;
    member->next->prev = member->prev;
    list_init(member);
}

/* Removes and returns the first member, or NULL. */
static inline struct list *list_shift(struct list *head)
{
    struct list *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->prev = head;
    list_init(first);
    return first;
}

/* Makes `to` the head of all of `from`'s members, and leaves `from` empty. */
static inline void list_move(struct list *to, struct list *from)
{
    list_append(from, to);
    list_remove(from);
}

/* The body may remove `member`, and no other. */
#define LIST_EACH(member, head)                                                                              \
    for (struct list * (member) = (head)->next, *next_ = (member)->next; (member) != (head);                 \
         (member) = next_, next_ = (member)->next)
