/* OpenSSL 3 sets up all algorithms of one kind, such as key derivation, when the first of them is used. One
 * that it has no memory for at that moment stays "unsupported" for as long as the process lasts. */
#pragma once

/* Has OpenSSL set them all up now. Call it when a configuration that needs any is loaded, before traffic. */
void crypto_load_algorithms(void);
