// sign_tokens.mjs ISSUER AUDIENCE COUNT prints {jwks, pem, tokens}: access tokens of one length, for COUNT users.
import { randomUUID } from "node:crypto";
import { SignJWT, exportJWK, exportSPKI, generateKeyPair } from "jose";

const [iss, aud, count] = process.argv.slice(2);
const { privateKey, publicKey } = await generateKeyPair("RS256");
const header = { alg: "RS256", typ: "at+jwt", kid: "bench" };

const tokens = await Promise.all(
  Array.from({ length: Number(count) }, (_, user) =>
    new SignJWT({ iss, aud, sub: randomUUID(), org_id: `org_${100 + (user % 900)}`, plan: "bench", scope: "read write" })
      .setProtectedHeader(header)
      .setIssuedAt()
      .setExpirationTime("1d")
      .sign(privateKey),
  ),
);
const jwks = { keys: [{ ...(await exportJWK(publicKey)), ...header }] };
console.log(JSON.stringify({ jwks, pem: await exportSPKI(publicKey), tokens }));
