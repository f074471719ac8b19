import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { createClient } from "graphql-ws";
import WebSocket from "ws";
import { submitCredentials, getCounts, openExample, getRegion, getRows, startExample, startSite, getStatus } from "./support/example.js";
import { openInFirefox } from "./support/firefox.js";
import { simulated, startGateway } from "./support/gateway.js";
import { startProxy } from "./support/proxy.js";

const alert = (page, text) => page.getByRole("alert").filter({ hasText: text }).first();
const longestRetryWait = 5000;
const signIns = 4; // TurnZero's connections in the simulator

/** Another client with the page's Reason key. */
const subscriber = (gateway) =>
  createClient({
    url: gateway.endpoint.replace("http", "ws"),
    webSocketImpl: WebSocket,
    connectionParams: { Authorization: `Bearer ${simulated.reasonKey}` },
    retryAttempts: 0,
  });

async function startBehindProxy(t, options) {
  const example = await startExample(t);
  const proxy = await startProxy(t, example.gateway.url, options);
  example.site.endpoint = proxy.endpoint;
  return { ...example, proxy };
}

test("an unresponsive network is reported within 20 s, and every change made meanwhile is listed or counted", async (t) => {
  const { site, providers, gateway, proxy } = await startBehindProxy(t);
  const { page } = await openExample(t, site);
  await submitCredentials(page);
  await page.getByText("None seen yet.").waitFor();
  const changes = getRows(page, "Recent changes");
  const healthy = (services) => services.flatMap(({ connections }) => connections).filter(({ status }) => status === "connected");
  const failConnections = (connections) => connections.forEach((connection) => (connection.status = "needs_attention"));

  providers.edit = (services) => {
    services[0].connections.shift();
    failConnections(healthy(services).slice(0, 7));
  };
  await changes.nth(7).waitFor();
  assert.equal(await changes.getByText("Removed").count(), 1);
  assert.equal(await changes.getByText("Needs attention", { exact: true }).count(), 7);
  await getRegion(page, "Plugin settings").getByText("50 of 50 read").waitFor();

  // A paused gateway accepts connections, and sends nothing.
  const paused = createServer((socket) => t.after(() => socket.on("error", () => {}).destroy())).listen(0, "127.0.0.1");
  await once(paused, "listening");
  t.after(() => paused.close());
  proxy.target = `http://127.0.0.1:${paused.address().port}`;
  const attempted = once(paused, "connection");
  proxy.stallSockets();
  await page.clock.runFor(20_000);
  await getStatus(page, "Not live").waitFor({ timeout: 10_000 }); // Too short for the running clock to reach that timeout.
  assert.match(await getRegion(page, "Sources").textContent(), /Reason: as of .*last live \d\d s ago/);
  assert.equal(await page.getByText("up to date").count(), 0);

  // Of the 90 or so that are still healthy, one is removed and the rest fail. A service gets 20 new ones.
  const stillHealthy = Number((await getCounts(page))[3]) - signIns;
  providers.edit = (services) => {
    const [{ connections }] = services;
    connections.shift();
    const last = healthy(services).at(-1);
    for (const service of services) service.connections = service.connections.filter((connection) => connection !== last);
    failConnections(healthy(services));
    services[0].connections.push(...Array.from({ length: 20 }, (_, i) => ({ ...connections[0], id: `new-${i}` })));
  };
  // Once the gateway knows of these, no new stream will report them.
  const query = `subscription { live { connections(filter: { serviceIds: ["linear"] }) { totalCount } } }`;
  for await (const { data } of subscriber(gateway).iterate({ query })) if (data.live.connections?.totalCount > 20) break;
  await page.clock.runFor(longestRetryWait);
  await attempted;
  proxy.target = gateway.url;
  await page.clock.runFor(16_000 + longestRetryWait);
  await getStatus(page, "Live").waitFor();
  await page.getByRole("heading", { name: `Recent changes ${8 + stillHealthy + 20}` }).waitFor();
  await page.getByText(`And ${8 + stillHealthy + 20 - 100} more.`).waitFor();
  assert.equal(await changes.count(), 100);
  assert.equal(await changes.getByText("Removed").count(), 1);
});

test("through https and wss, each Connect ends in Live and leaves one socket open", async (t) => {
  const site = await startSite(t);
  const front = await startProxy(t, site.url, { tls: true });
  const gateway = await startGateway("--demo", "--cors-origin", front.url);
  t.after(gateway.stop);
  site.endpoint = (await startProxy(t, gateway.url, { tls: true, prefix: "/api" })).endpoint;
  const { page, problems } = await openExample(t, front);
  await getStatus(page, "Live").waitFor();
  const sockets = [];
  page.on("websocket", (socket) => sockets.push(socket));

  for (let i = 0; i < 6; i++) {
    const closed = sockets.at(-1)?.waitForEvent("close");
    await submitCredentials(page);
    await getStatus(page, "Live").waitFor();
    await closed;
  }
  await getRows(page, "Connections").first().waitFor();
  assert.equal(await page.getByRole("status").textContent(), "Live");
  assert.deepEqual(sockets.filter((socket) => !socket.isClosed()).map((socket) => socket.url()), [site.endpoint.replace("https", "wss")]);
  assert.deepEqual(problems, []);
});

test("the page prompts for credentials with its own labels, names the workspace, and signs out", async (t) => {
  const { site } = await startExample(t);
  const { page } = await openExample(t, site);
  async function expectAdvice(text) {
    await page.getByText(text).waitFor();
    assert.doesNotMatch(await page.locator("body").innerText(), /header|Authorization|Workspace/);
    assert.deepEqual(await getCounts(page), []);
  }
  await expectAdvice("enter a key or token above");
  await submitCredentials(page, { reasonKey: "reason_wrong" });
  await expectAdvice("The key or token was not accepted");
  await submitCredentials(page, { ...simulated, turnZeroToken: "tz_…" });
  await expectAdvice("The TurnZero token was not accepted");

  await submitCredentials(page, { reasonKey: ` "Authorization: Bearer ${simulated.reasonKey}\u200b" ` });
  await page.getByText("Workspace Example Works").waitFor();
  await submitCredentials(page, { reasonKey: "reason_other_browser" });
  await page.getByText("Workspace Sample Labs").waitFor();

  await submitCredentials(page, { reasonKey: "reason_nosessions_browser" });
  await alert(getRegion(page, "Plugin settings"), "sessions:read").waitFor();
  await submitCredentials(page, { turnZeroToken: simulated.turnZeroToken });
  await page.getByText("Connections 1–4 of 4").waitFor();
  assert.equal(await page.getByRole("alert").count(), 0);

  await page.getByRole("button", { name: "Sign out" }).click();
  await expectAdvice("enter a key or token above");
  assert.equal(await page.getByLabel("TurnZero token").inputValue(), "");
});

test("the page distinguishes a wrong origin from a blocked WebSocket and a stopped gateway, and recovers by itself", async (t) => {
  const [site, stranger] = await Promise.all([startSite(t), startGateway("--demo")]);
  t.after(stranger.stop);
  const gateway = await startGateway("--demo", "--cors-origin", site.url);
  t.after(gateway.stop);
  const proxy = await startProxy(t, stranger.url);
  site.endpoint = proxy.endpoint;
  const { page } = await openExample(t, site);
  await alert(page, `--cors-origin ${site.url}`).waitFor();

  Object.assign(proxy, { target: gateway.url, upgrades: false });
  await alert(page, "not over WebSocket").waitFor();
  proxy.upgrades = true;
  await getStatus(page, "Live").waitFor();

  site.endpoint = gateway.endpoint;
  await gateway.stop();
  await getStatus(page, "Not live").waitFor();
  await page.reload();
  await alert(page, `No gateway answers at ${gateway.endpoint}`).waitFor();
});

test("a rejected subscription is explained, and retried", async (t) => {
  const { site, gateway } = await startExample(t, { flags: ["--max-caller-subscriptions", "6"] });
  const other = subscriber(gateway);
  const subscriptions = Array.from({ length: 6 }, () => other.iterate({ query: "subscription { live { organization { id } } }" }));
  await Promise.all(subscriptions.map((subscription) => subscription.next()));
  const { page } = await openExample(t, site);
  await submitCredentials(page, { reasonKey: simulated.reasonKey });
  await alert(page, "refused live updates").waitFor();

  await subscriptions.pop().return();
  await page.getByRole("button", { name: "Try again" }).first().click();
  await alert(getRegion(page, "Connections"), "refused live updates").waitFor();

  await other.dispose();
  await page.clock.runFor(10_000);
  await page.getByText("Connections 1–10 of 120").waitFor();
  await page.getByText("Workspace Example Works").waitFor();
});

test("the page works in Firefox, over wss", async (t) => {
  const { site } = await startBehindProxy(t, { tls: true });
  const { page, problems } = await openInFirefox(t, site.url);
  const waitForText = (text) => page.waitForFunction((expected) => document.body.innerText.includes(expected), {}, text);
  await waitForText("enter a key or token above");
  await page.type("input[name=Authorization]", `${simulated.reasonKey}\n`);
  for (const text of ["Live", "Connections 1–10 of 120", "50 of 50 read"]) await waitForText(text);
  assert.deepEqual(problems, []);
});
