import assert from "node:assert/strict";
import { once } from "node:events";
import { after, before, test } from "node:test";
import { simulated, startGateway } from "./support/gateway.js";
import * as ui from "./support/playground.js";
import { startProxy } from "./support/proxy.js";

let demo;
before(async () => (demo = await startGateway("--demo")));
after(() => demo.stop());

async function openBehindProxy(t) {
  const proxy = await startProxy(t, demo.url);
  const { page } = await ui.openPlayground(t, proxy.url);
  await ui.openDocs(page); // The schema has loaded, so the next request is the test's.
  return { page, proxy };
}

/** Presses play, and returns the intercepted response for the test to write. */
async function playAndHold(page, proxy) {
  const held = new Promise((resolve) => (proxy.intercept = (_, response) => resolve(response)));
  await ui.clickPlay(page);
  return held;
}

/** Waits for a result that is one error, with a message and nothing else. */
async function waitForError(page, text) {
  const result = await ui.waitForResult(page, text);
  assert.deepEqual(result, { errors: [{ message: result.errors[0].message }] });
  await ui.waitUntilIdle(page);
}

test("a slow query is cancelled by Stop, by leaving its tab and by a new credential", async (t) => {
  const { page, proxy } = await openBehindProxy(t);
  const cancelActions = {
    stop: () => ui.clickStop(page),
    "another tab": () => ui.getTab(page, "Services").click(),
    "closing its tab": () => ui.closeTab(page, "Services"),
    "a credential": () => page.getByLabel("Reason key").fill("reason_sim_next"),
    "a new tab": () => ui.addTab(page),
  };
  for (const [actionName, cancel] of Object.entries(cancelActions)) {
    const response = await playAndHold(page, proxy);
    await Promise.all([once(response, "close"), cancel()]);
    await ui.waitUntilIdle(page);
    assert.equal(await ui.getEditorText(page, "result"), "", actionName);
  }
});

test("an operation that is run immediately after its tab opens belongs to that tab", async (t) => {
  const { page } = await ui.openPlayground(t, demo.url);
  await page.clock.install();
  await page.clock.pauseAt(Date.now() + 3_600_000);
  assert.ok((await ui.runOperation(page, "LiveUpdates")).data.connectionUpdates);
  assert.ok((await ui.runOperation(page, "Services")).data.organization);
});

test("each failure over HTTP shows a message with its cause", async (t) => {
  const { page, proxy } = await openBehindProxy(t);
  const responses = {
    "cannot be reached": (response) => response.destroy(),
    "HTTP 502 Bad Gateway and no GraphQL result. A proxy": (response) => response.writeHead(502).end("<h1>Bad Gateway</h1>"),
    "HTTP 200 OK and no GraphQL result": (response) => response.end("<h1>Sign in</h1>"),
    "HTTP 403 Forbidden and no GraphQL result": (response) => response.writeHead(403).end('{"message":"no"}'),
    "closed before the response was complete": (response) => response.write('{"data":', () => response.socket.end()),
  };
  for (const [message, respond] of Object.entries(responses)) {
    proxy.intercept = (request, response) => request.resume().on("end", () => respond(response));
    await ui.clickPlay(page);
    await waitForError(page, message);
  }
});

test("each failure of a subscription shows a message with its cause", async (t) => {
  const { page, proxy } = await openBehindProxy(t);
  await ui.getTab(page, "LiveUpdates").click();

  proxy.upgrades = false;
  await ui.clickPlay(page);
  await waitForError(page, "no WebSocket could be opened");
  proxy.upgrades = true;

  const gateway = await startGateway("--demo");
  t.after(gateway.stop);
  proxy.target = gateway.url;
  await page.clock.install();
  assert.ok((await ui.runOperation(page)).data);
  proxy.stallSockets();
  // An event that was already in flight restarts the timeout.
  while (!(await ui.getEditorText(page, "result")).includes("errors")) await page.clock.fastForward(20_000);
  await waitForError(page, "sent nothing for 20 s");

  assert.ok((await ui.runOperation(page)).data);
  await gateway.stop();
  await waitForError(page, "HTTP 502");
});

test("the docs recover when the gateway does", async (t) => {
  const proxy = await startProxy(t, demo.url);
  proxy.intercept = (_, response) => response.writeHead(503).end();
  const { page } = await ui.openPlayground(t, proxy.url);
  await waitForError(page, "HTTP 503");

  proxy.intercept = null;
  assert.ok((await ui.runOperation(page)).data);
  await ui.openDocs(page);
});

test("deferred parts show as they arrive, and stay if the response is aborted", async (t) => {
  const simulator = await startGateway("simulate");
  t.after(simulator.stop);
  const turnZero = await startProxy(t, simulator.url);
  const gateway = await startGateway("--reason-url", simulator.url, "--turnzero-url", turnZero.url, "--timeout", "1m");
  t.after(gateway.stop);
  const proxy = await startProxy(t, gateway.url);
  const { page } = await ui.openPlayground(t, proxy.url);
  await page.getByLabel("Reason key").fill(simulated.reasonKey);
  await ui.setEditorText(page, "{ organization { name } ... @defer { organization { id } turnZero { connections { name } } } }");
  const first = { organization: { name: "Example Works" } };

  async function runToFirstPart(token) {
    await page.getByLabel("TurnZero token").fill(token);
    let release;
    const released = new Promise((resolve) => (release = resolve));
    turnZero.hold = () => released;
    assert.deepEqual(await ui.runOperation(page), { data: first });
    return release;
  }

  const release = await runToFirstPart("tz_sim_whole");
  release();
  const { data, errors } = await ui.waitForResult(page, "turnZero");
  assert.equal(errors, undefined);
  assert.deepEqual(Object.keys(data.organization), ["name", "id"]);
  assert.ok(data.turnZero.connections.length > 0);
  await ui.waitUntilIdle(page);

  await runToFirstPart("tz_sim_cut");
  proxy.closeConnections();
  assert.deepEqual((await ui.waitForResult(page, "closed before the response was complete")).data, first);
});
