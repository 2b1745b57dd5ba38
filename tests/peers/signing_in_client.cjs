// The official TypeScript client, which finds the provider, registers, signs in and runs code.
// Arguments: the bridge's URL, the code, and the client's ID if it is registered already.
const sdk = (path) => require(`@modelcontextprotocol/sdk/client/${path}.js`);

const REDIRECT = "http://127.0.0.1:1/callback";

// Makes the request of Glewlwyd's login page.
function logIn(page) {
  const body = JSON.stringify({ username: "alice", password: "hers" });
  return fetch(new URL("/api/auth/", page), { method: "POST", headers: { "content-type": "application/json" }, body });
}

// Follows redirects as a browser would, up to the one that carries the code.
async function codeFrom(address, cookies = new Map()) {
  if (address.href.startsWith(REDIRECT)) return address.searchParams.get("code");
  const cookie = Array.from(cookies, (pair) => pair.join("=")).join("; ");
  const isLogin = address.pathname === "/login.html";
  const response = await (isLogin ? logIn(address) : fetch(address, { redirect: "manual", headers: { cookie } }));
  for (const line of response.headers.getSetCookie()) cookies.set(...line.split(";")[0].split("="));
  if (isLogin) return codeFrom(new URL(`${address.searchParams.get("callback_url")}&g_continue`), cookies);
  if (!response.headers.has("location")) throw new Error(await response.text());
  return codeFrom(new URL(response.headers.get("location"), address), cookies);
}

async function main([url, code, client_id]) {
  const kept = { client: client_id && { client_id } };
  const keep = (name) => (value) => void (kept[name] = value);
  const authProvider = {
    redirectUrl: REDIRECT,
    clientMetadata: { redirect_uris: [REDIRECT], token_endpoint_auth_method: "none" },
    clientInformation: () => kept.client,
    saveClientInformation: keep("client"),
    tokens: () => kept.tokens,
    saveTokens: keep("tokens"),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: keep("verifier"),
    redirectToAuthorization: keep("address"),
  };
  const transport = () => new (sdk("streamableHttp").StreamableHTTPClientTransport)(new URL(url), { authProvider });
  const [client, refused] = [new (sdk("index").Client)({ name: "peer-test", version: "1" }), transport()];
  await client.connect(refused).catch((error) => kept.address ?? Promise.reject(error));
  await refused.finishAuth(await codeFrom(kept.address));
  await client.connect(transport());
  const result = await client.callTool({ name: "run_python", arguments: { code } });
  await client.close();
  console.log(JSON.stringify({ text: result.content[0].text, token: kept.tokens.access_token }));
}

main(process.argv.slice(2));
