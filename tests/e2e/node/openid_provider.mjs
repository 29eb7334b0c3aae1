// An OpenID provider that gives the client "shop" access tokens for the audience "api". The arguments are its port and
// the ids of its keys, of which the first signs. Keys are kept in the working folder.
import { generateKeyPairSync } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import Provider from "oidc-provider";

const [port, ...ids] = process.argv.slice(2);

const keys = ids.map((kid) => {
  if (!existsSync(kid)) {
    const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
    writeFileSync(kid, JSON.stringify({ ...privateKey.export({ format: "jwk" }), kid }));
  }
  return JSON.parse(readFileSync(kid, "utf8"));
});

new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys },
  clients: [
    {
      client_id: "shop",
      client_secret: "shop-secret",
      grant_types: ["client_credentials"],
      redirect_uris: [],
      response_types: [],
    },
  ],
  extraTokenClaims: () => ({ org_id: "acme", plan: "team" }),
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: {
      defaultResource: () => "urn:api",
      getResourceServerInfo: () => ({ audience: "api", scope: "read admin", accessTokenFormat: "jwt" }),
    },
  },
}).listen(Number(port), "127.0.0.1");
