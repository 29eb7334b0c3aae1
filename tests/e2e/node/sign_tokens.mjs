// Prints {jwks, tokens}: for each algorithm, a token signed by jose. The arguments are the issuer and a shared secret.
import { SignJWT, exportJWK, generateKeyPair } from "jose";

const [issuer, secret] = process.argv.slice(2);
const keys = [];
const tokens = {};

for (const family of ["RS", "PS", "ES", "HS"]) {
  for (const bits of [256, 384, 512]) {
    const alg = family + bits;
    const shared = family === "HS";
    const pair = shared ? { privateKey: new TextEncoder().encode(secret) } : await generateKeyPair(alg);
    if (!shared) keys.push({ ...(await exportJWK(pair.publicKey)), kid: alg });
    tokens[alg] = await new SignJWT({ sub: alg, aud: "api", iss: shared ? `${issuer}-shared` : issuer })
      .setProtectedHeader({ alg, kid: alg })
      .setExpirationTime("1h")
      .sign(pair.privateKey);
  }
}
console.log(JSON.stringify({ jwks: { keys }, tokens }));
