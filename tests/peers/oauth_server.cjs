// An MCP server behind the official SDK's authorization server. A refresh token is good for one
// use, and `GET /expire` voids every access token. `GET /forget` voids the refresh tokens too.
// Argument: the port.
const { randomUUID } = require("node:crypto");
const express = require("express");
const sdk = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
const { InvalidGrantError, InvalidTokenError } = sdk("server/auth/errors");

class Provider extends sdk("examples/server/demoInMemoryOAuthProvider").DemoInMemoryAuthProvider {
  refreshTokens = new Set();

  withRefreshToken(tokens) {
    const refresh_token = randomUUID();
    this.refreshTokens.add(refresh_token);
    return { ...tokens, refresh_token };
  }

  async exchangeAuthorizationCode(...given) {
    return this.withRefreshToken(await super.exchangeAuthorizationCode(...given));
  }

  async exchangeRefreshToken(client, used) {
    if (!this.refreshTokens.delete(used)) throw new InvalidGrantError("refresh token reused");
    await new Promise((resolve) => setTimeout(resolve, 200)); // Widens the race between bridges.
    const token = randomUUID();
    this.tokens.set(token, { clientId: client.client_id, scopes: [], expiresAt: Date.now() + 3600e3 });
    return this.withRefreshToken({ access_token: token, token_type: "bearer", expires_in: 3600 });
  }

  verifyAccessToken(token) {
    return super.verifyAccessToken(token).catch(() => Promise.reject(new InvalidTokenError("expired")));
  }
}

const port = Number(process.argv[2]);
const [issuerUrl, resourceServerUrl] = ["/", "/mcp"].map((path) => new URL(`http://127.0.0.1:${port}${path}`));
const { mcpAuthRouter, getOAuthProtectedResourceMetadataUrl } = sdk("server/auth/router");
const provider = new Provider();
const guard = sdk("server/auth/middleware/bearerAuth").requireBearerAuth({
  verifier: provider,
  resourceMetadataUrl: getOAuthProtectedResourceMetadataUrl(resourceServerUrl),
});

express()
  .use(mcpAuthRouter({ provider, issuerUrl, resourceServerUrl }))
  .get("/expire", (_, response) => response.send(provider.tokens.clear()))
  .get("/forget", (_, response) => response.send([provider.tokens.clear(), provider.refreshTokens.clear()]))
  .post("/mcp", guard, express.json(), async (request, response) => {
    const server = new (sdk("server/mcp").McpServer)({ name: "private", version: "1" });
    server.registerTool("team", {}, () => ({ content: [{ type: "text", text: request.get("x-team") }] }));
    const transport = new (sdk("server/streamableHttp").StreamableHTTPServerTransport)({});
    await server.connect(transport);
    await transport.handleRequest(request, response, request.body);
  })
  .listen(port, "127.0.0.1");
