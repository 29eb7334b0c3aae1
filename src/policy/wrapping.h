/* What clients put around a key: schemes, quotes, token=, Basic's encoding.
 *
 * An issued key can be looked up, so every part that might be one is tried. Any other credential has to be
 * picked out, in such a way that no wrapping makes a new one of it, and that it keeps its secret part:
 * whoever presents it may read its usage. */
#pragma once

#include "base/buf.h"

struct wrapping {
    struct span whole;
    struct span scheme; /* the innermost; may be empty */
    struct span inner;  /* what follows the schemes, unquoted */
    struct span pair;   /* for Basic, `inner` decoded */
};

/* True for nearly every key that has nothing to take off, and for no other value. */
bool wrapping_is_absent(struct span value);

/* The first word of an Authorization field is a scheme whatever it says. `pair` lies in `scratch`. */
struct wrapping wrapping_read(struct span value, bool is_authorization, struct buf *scratch);

typedef void secret_fn(void *context, struct span secret);

/* Calls `found` with each part that might be an issued key. */
void wrapping_each_part(const struct wrapping *wrapping, secret_fn *found, void *context);

/* Calls `found` with the credential. A signature is none, since it changes with each request. Where several
 * words might be the credential, each is one if `by_word`, and otherwise they are one together. */
void wrapping_each_credential(const struct wrapping *wrapping, bool by_word, secret_fn *found, void *context);
