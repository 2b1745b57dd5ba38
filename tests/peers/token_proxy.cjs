// Adds a token to each request, and changes nothing else. Arguments: its port, the bridge's, the token.
const http = require("node:http");

const [own, port, token] = process.argv.slice(2);

http.createServer((request, response) => {
  const headers = ["Authorization", `Bearer ${token}`, ...request.rawHeaders];
  const onward = http.request({ host: "127.0.0.1", port, method: request.method, path: request.url, headers });
  onward.on("response", (answer) => {
    response.writeHead(answer.statusCode, answer.rawHeaders).flushHeaders();
    answer.pipe(response);
  });
  onward.on("error", () => response.destroy());
  response.on("close", () => onward.destroy());
  request.pipe(onward);
}).listen(Number(own), "127.0.0.1");
