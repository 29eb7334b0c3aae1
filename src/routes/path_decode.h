/* What a path looks like to a server, or a chain of them, that decodes it more than once, ends it at a NUL or
 * trims its segments. */
#pragma once

#include "base/buf.h"

/* `raw` with its escapes decoded repeatedly, and with blanks and trailing dots trimmed from each segment. A
 * NUL or ? becomes #, and an escaped slash or backslash stays escaped once, so path.h's quirks decide what
 * those mean. The result is the contents of `scratch`. */
struct span path_decode(struct span raw, struct buf *scratch);

/* The value that a segment gives a {name}: decoded repeatedly, up to any NUL. If it `ends_path` it also loses
 * a format suffix, so 7.json is 7, while vue.js and 1.2 stay whole. `segment` may lie in `scratch`,
 * where the result does. */
struct span path_decode_parameter(struct span segment, bool ends_path, struct buf *scratch);
