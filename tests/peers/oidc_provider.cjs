// A real OpenID provider. Arguments: its port, and the bridge's origin.
//
// Whoever comes to sign in is alice, of the group ops. `GET /rotate` replaces the signing key, and
// `GET /forge?claims=JSON` signs what the provider itself would never issue.
const crypto = require("node:crypto");
const http = require("node:http");
const { Provider } = require("oidc-provider");

const [port, bridge] = process.argv.slice(2);
const issuer = `http://localhost:${port}`;
let provider;
let key;

function start() {
  key = { ...crypto.generateKeyPairSync("rsa", { modulusLength: 2048 }), kid: crypto.randomUUID() };
  provider = new Provider(issuer, {
    jwks: { keys: [{ ...key.privateKey.export({ format: "jwk" }), kid: key.kid }] },
    clients: [{ client_id: "console", client_secret: "console+se/cr:et%", redirect_uris: [`${bridge}/sign-in/callback`] }],
    ttl: { IdToken: 3 },
    cookies: { keys: ["test"] },
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    extraTokenClaims: () => ({ groups: ["ops"] }),
    features: {
      devInteractions: { enabled: false },
      registration: { enabled: true },
      resourceIndicators: {
        useGrantedResource: () => true,
        getResourceServerInfo: (_, audience) => ({ audience, scope: "openid", accessTokenFormat: "jwt" }),
      },
    },
  });
  // Okta refuses a request that names the client in both ways.
  provider.use(async (context, next) => {
    await next();
    if (context.headers.authorization && context.oidc?.body?.client_id) context.throw(400);
  });
}

async function consent(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: "alice", clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, params.scope);
  const result = { login: { accountId: "alice" }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

function forge(claims) {
  const usual = { iss: issuer, sub: "bob", aud: `${bridge}/mcp`, exp: Math.floor(Date.now() / 1000) + 3600 };
  const all = Object.entries({ ...usual, ...claims }).filter(([, value]) => value !== null);
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const signed = `${encode({ alg: "RS256", kid: key.kid })}.${encode(Object.fromEntries(all))}`;
  return `${signed}.${crypto.sign("sha256", Buffer.from(signed), key.privateKey).toString("base64url")}`;
}

start();
http.createServer((request, response) => {
  const { pathname, searchParams } = new URL(request.url, issuer);
  if (pathname === "/rotate") return response.end(start());
  if (pathname === "/forge") return response.end(forge(JSON.parse(searchParams.get("claims"))));
  if (pathname.startsWith("/interaction/")) return consent(request, response);
  return provider.callback()(request, response);
}).listen(Number(port), "127.0.0.1");
