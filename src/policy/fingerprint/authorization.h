/* What the value of an Authorization field says, beyond being a secret. None of it is verified. */
#pragma once

#include "base/buf.h"
#include "base/digest.h"

/* "USER:PASSWORD" in `scratch`, or nothing under another scheme than Basic. */
struct span authorization_basic_pair(struct span value, struct buf *scratch);

/* For a scheme that signs each attempt anew, such as AWS's, OAuth 1, Hawk and Digest: digests what names the
 * signer. False for any other. */
bool authorization_signer(struct span value, struct digest *signer);

/* For a JWT as a bearer token: digests the claims that say whom it stands for. False for anything else. */
bool authorization_token_subject(struct span value, struct digest *subject, struct buf *scratch);
