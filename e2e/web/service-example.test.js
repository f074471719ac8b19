import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { simulated, startGateway, startGatewayWithoutTurnZero } from "./support/gateway.js";

const run = promisify(execFile);
const example = fileURLToPath(new URL("../../examples/service", import.meta.url));
const binary = fileURLToPath(new URL("dist/service-example", import.meta.url));

before(() => run("go", ["build", "-o", binary, "."], { cwd: example }));

function findNames(problem, table) {
  const rows = table.split("\n").map((line) => line.split(/ {2,}/));
  return rows.filter((row) => row[0] === problem).map((row) => row[2]);
}

test("the service lists what needs attention or expires in the demo", async (t) => {
  // The long TTL keeps the demo's data constant between the two reads.
  const gateway = await startGateway("--demo", "--cache-ttl", "1h");
  t.after(gateway.stop);
  const query = "{ connections { nodes { name status ... on TurnZeroConnection { expiresAt } } } }";
  const { data } = await (await fetch(`${gateway.endpoint}?${new URLSearchParams({ query })}`)).json();
  const names = (matches) => data.connections.nodes.filter(matches).map(({ name }) => name);
  const unhealthy = names(({ status }) => status === "NEEDS_ATTENTION");
  const expiring = names(({ expiresAt }) => Date.parse(expiresAt) < Date.now() + 100 * 3600_000);
  assert.ok(unhealthy.length > 0 && expiring.length > 0);

  const { stdout, stderr } = await run(binary, ["-url", gateway.endpoint, "-within", "100h"], { env: {} });

  assert.deepEqual(findNames("needs attention", stdout), unhealthy);
  assert.deepEqual(findNames("expires soon", stdout), expiring);
  assert.equal(stderr, "");
});

test("with TurnZero down, the service prints Reason's part and fails", async (t) => {
  const { gateway } = await startGatewayWithoutTurnZero(t);
  const env = { REASON_API_KEY: simulated.reasonKey, TURNZERO_TOKEN: simulated.turnZeroToken };

  await assert.rejects(run(binary, ["-url", gateway.endpoint], { env }), ({ code, stdout, stderr }) => {
    assert.equal(code, 1);
    assert.ok(findNames("needs attention", stdout).length > 0);
    assert.match(stderr, /incomplete.*TurnZero/);
    return true;
  });
});
