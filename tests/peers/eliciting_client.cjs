// Runs code as a job through the official TypeScript client, whose user allows what they are asked
// once a file exists. Arguments: the bridge, the code, the file.
const { existsSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { ElicitRequestSchema } = require("@modelcontextprotocol/sdk/types.js");

async function main([command, code, file]) {
  const client = new Client({ name: "peer-test", version: "1" }, { capabilities: { elicitation: {} } });
  client.setRequestHandler(ElicitRequestSchema, async () => {
    while (!existsSync(file)) await sleep(20);
    return { action: "accept", content: { decision: "allow" } };
  });
  await client.connect(new StdioClientTransport({ command, env: process.env }));
  const call = (given) => client.callTool({ name: "run_python", arguments: given });
  const jobOf = (result) => /job: "?(\w{12})/.exec(result.content[0].text)?.[1];
  let result = await call({ code, background: true });
  while (jobOf(result)) result = await call({ job: jobOf(result), timeout: 5 });
  await client.close();
  process.exitCode = result.isError ? 1 : 0;
}

main(process.argv.slice(2));
