// Runs code through the official TypeScript client. Arguments: the bridge, the code.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main([command, code]) {
  const client = new Client({ name: "peer-test", version: "1" });
  await client.connect(new StdioClientTransport({ command, env: process.env }));
  const { tools } = await client.listTools();
  const result = await client.callTool({ name: "run_python", arguments: { code } });
  await client.close();
  console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), text: result.content[0].text }));
}

main(process.argv.slice(2));
