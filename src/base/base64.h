#pragma once

#include "base/buf.h"

/* Decodes into `scratch`, as leniently as servers do: padding is optional, and characters outside the
 * alphabet are skipped. `last_two` ends the alphabet: "+/" or "-_". */
struct span base64_decode(struct span text, const char last_two[2], struct buf *scratch);
