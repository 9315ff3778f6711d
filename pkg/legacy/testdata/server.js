// A keep-alive server for tests. It responds with the client's port and the request's body, which
// it echoes while it reads, after a 102 response.
const server = require("node:http").createServer((request, response) => {
  response.writeProcessing();
  response.write(`${request.socket.remotePort} `);
  request.pipe(response);
});
server.keepAliveTimeout = 0;
server.listen(0, "127.0.0.1", () => console.log(`ACCEPT 127.0.0.1:${server.address().port}`));
