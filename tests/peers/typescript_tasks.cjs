// Runs code as an MCP task through the official TypeScript client. Arguments: the bridge, the code.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main([command, code]) {
  const client = new Client({ name: "peer-test", version: "1" });
  await client.connect(new StdioClientTransport({ command, env: process.env }));
  // From this list alone, the client learns that it may ask for a task.
  await client.listTools();
  const seen = new Set();
  const call = { name: "run_python", arguments: { code } };
  for await (const { type, task, result, error } of client.experimental.tasks.callToolStream(call)) {
    seen.add(`${type} ${task?.status ?? result?.content[0].text ?? error}`);
  }
  await client.close();
  console.log(JSON.stringify([...seen]));
}

main(process.argv.slice(2));
