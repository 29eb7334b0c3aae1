#include "gateway/filters/filter.h"

#include <stdlib.h>

/* False if the exchange has been aborted, for lack of memory. */
static bool make_room(struct transaction *txn, struct http_head *head, size_t count)
{
    head->fields = calloc(count + 1, sizeof *head->fields);
    head->field_count = 0;
    head->present = 0;
    if (!head->fields)
        exchange_abort(transaction_exchange(txn));
    return head->fields != NULL;
}

void filter_pass_lines(struct transaction *txn, enum filter_id id, struct http_head head, struct span lines)
{
    struct span name, value;
    size_t count = 0;
    for (struct span rest = lines; http_next_line(&rest, &name, &value);)
        count++;
    if (!make_room(txn, &head, count))
        return;
    while (http_next_line(&lines, &name, &value))
        http_add_field(&head, name, value);
    filter_after(txn, id)->head(txn, &head);
    free(head.fields);
}

static bool describes_coded_bytes(const struct http_field *field)
{
    return field->id == FIELD_CONTENT_ENCODING || field->id == FIELD_CONTENT_LENGTH ||
           http_list_has(SPAN("accept-ranges, content-digest, repr-digest, digest, content-md5"),
                         field->name);
}

void filter_pass_fields(struct transaction *txn, enum filter_id id, struct http_head head, bool recoded,
                        bool (*drops)(const struct transaction *txn, const struct http_field *field))
{
    const struct http_head whole = head;
    if (!make_room(txn, &head, whole.field_count))
        return;
    HTTP_EACH_FIELD (field, &whole) {
        if ((recoded && describes_coded_bytes(field)) || (drops && drops(txn, field)))
            continue;
        head.fields[head.field_count++] = *field;
        head.present |= FIELD_BIT(field->id);
    }
    if (recoded && head.body == BODY_SIZED) {
        head.body = BODY_CHUNKED;
        head.length = 0;
    }
    filter_after(txn, id)->head(txn, &head);
    free(head.fields);
}
