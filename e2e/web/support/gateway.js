import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

export const binary = fileURLToPath(new URL("../dist/gateway", import.meta.url));

/** Runs the gateway on a free loopback port unless it is given one, with none of the user's GATEWAY_ settings. */
export async function startGateway(...args) {
  const child = spawn(binary, args.includes("--listen") ? args : [...args, "--listen", "127.0.0.1:0"], { env: {}, stdio: ["ignore", "ignore", "pipe"] });
  const closed = once(child, "close");
  const log = [];
  const url = await new Promise((resolve, reject) => {
    createInterface({ input: child.stderr }).on("line", (line) => {
      log.push(line);
      if (line.includes('"msg":"listening"')) resolve(JSON.parse(line).url);
    });
    closed.then(() => reject(new Error(`the gateway did not start:\n${log.join("\n")}`)), reject);
  });
  return {
    url,
    endpoint: `${url}/graphql`,
    async stop() {
      child.kill();
      await closed;
    },
  };
}

/** Runs a gateway whose Reason is the simulator and whose TurnZero returns 503. */
export async function startGatewayWithoutTurnZero(t, ...args) {
  const turnZero = await serve((_, response) => response.writeHead(503).end());
  t.after(turnZero.stop);
  const reason = await startGateway("simulate");
  t.after(reason.stop);
  const gateway = await startGateway("--reason-url", reason.url, "--turnzero-url", turnZero.url, ...args);
  t.after(gateway.stop);
  return { gateway, reason };
}

/** The credentials that the simulator accepts. */
export const simulated = { reasonKey: "reason_sim_browser", turnZeroToken: "tz_sim_browser" };

/** Serves a request handler on a free loopback port. */
export async function serve(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    stop() {
      server.close();
      server.closeAllConnections();
    },
  };
}
