import { execFile } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { connect } from "node:net";
import { promisify } from "node:util";

async function createSelfSignedCertificate() {
  const args = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=127.0.0.1 -keyout -";
  const { stdout: pem } = await promisify(execFile)("openssl", args.split(" "));
  return { key: pem, cert: pem };
}

/**
 * Runs a reverse proxy for HTTP and WebSocket in front of `target`, until the test ends.
 * With `tls` it serves https and wss, and with `prefix` only under that path. A test can change what it does:
 *
 *   proxy.target = url            sends new requests elsewhere; a target that is down causes a 502
 *   proxy.intercept = handler     handles requests to /graphql itself, until it is set to null
 *   proxy.hold = path => promise  blocks a request until the promise, if any, settles
 *   proxy.upgrades = false        rejects WebSockets
 *   proxy.closeConnections()      closes every open connection
 *   proxy.stallSockets()          stops forwarding bytes on the open WebSockets, as in a network failure
 */
export async function startProxy(t, target, { tls = false, prefix = "" } = {}) {
  const server = tls ? https.createServer(await createSelfSignedCertificate()) : http.createServer();
  const sockets = new Set();
  const pathOf = ({ url }) => (url.startsWith(`${prefix}/`) ? url.slice(prefix.length) : null);

  server.on("request", async (request, response) => {
    const path = pathOf(request);
    if (!path) return response.writeHead(404).end();
    if (proxy.intercept && path.startsWith("/graphql")) return proxy.intercept(request, response);
    await proxy.hold(path);
    const forwarded = http.request(proxy.target + path, { method: request.method, headers: request.headers, agent: false });
    forwarded.on("response", (upstreamResponse) => {
      upstreamResponse.on("error", () => response.destroy()).pipe(response.writeHead(upstreamResponse.statusCode, upstreamResponse.headers));
    });
    forwarded.on("error", () => {
      if (response.headersSent) response.destroy();
      else response.writeHead(502, { "Content-Type": "text/html" }).end("<h1>Bad Gateway</h1>");
    });
    response.on("close", () => forwarded.destroy());
    request.pipe(forwarded);
  });

  server.on("upgrade", (request, client) => {
    const path = pathOf(request);
    if (!path || !proxy.upgrades) return client.on("error", () => {}).end("HTTP/1.1 400 Bad Request\r\n\r\n");
    const { hostname, port } = new URL(proxy.target);
    const upstream = connect(port, hostname);
    const headers = Object.entries(request.headers).map(([name, value]) => `${name}: ${value}\r\n`);
    upstream.write(`GET ${path} HTTP/1.1\r\n${headers.join("")}\r\n`);
    for (const [from, to] of [[client, upstream], [upstream, client]]) {
      sockets.add(from);
      from.on("error", () => to.destroy()).on("close", () => sockets.delete(from)).pipe(to);
    }
  });

  await once(server.listen(0, "127.0.0.1"), "listening");
  function closeConnections() {
    server.closeAllConnections();
    for (const socket of sockets) socket.destroy();
  }
  t.after(() => {
    server.close();
    closeConnections();
  });
  const url = `${tls ? "https" : "http"}://127.0.0.1:${server.address().port}${prefix}`;
  const proxy = {
    url,
    endpoint: `${url}/graphql`,
    target,
    intercept: null,
    hold: () => {},
    upgrades: true,
    closeConnections,
    stallSockets: () => sockets.forEach((socket) => socket.unpipe()),
  };
  return proxy;
}
