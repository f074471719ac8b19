import assert from "node:assert/strict";
import { test } from "node:test";
import { phone, saveScreenshot } from "./support/browser.js";
import { findLowContrastText } from "./support/contrast.js";
import { submitCredentials, getCounts, openExample, getRegion, getRows, startExample, startSite, getStatus } from "./support/example.js";
import { simulated, startGateway } from "./support/gateway.js";

const clickPager = (page, list, name) => page.getByRole("navigation", { name: list }).getByRole("button", { name }).click();
const waitForGrid = (page, pairs) => getRegion(page, "Plugin settings").getByText(`${pairs} of ${pairs} read`).waitFor();

test("the page loads from the demo on another origin, and shows a change without a reload", async (t) => {
  const site = await startSite(t);
  const gateway = await startGateway("--demo", "--cors-origin", site.url);
  t.after(gateway.stop);
  site.endpoint = gateway.endpoint;
  const { page, problems } = await openExample(t, site);
  let reloads = 0;
  page.on("load", () => reloads++);

  await getStatus(page, "Live").waitFor();
  const before = await getCounts(page);
  await page.getByText(`Connections 1–10 of ${before.reduce((sum, count) => sum + Number(count), 0)}`).waitFor();
  await waitForGrid(page, 50);
  await getRows(page, "Recent changes").nth(1).waitFor();
  await page.waitForFunction((count) => document.querySelector("dd").textContent !== count, before[0]);

  await page.getByRole("button", { name: "Who depends on it?" }).first().click();
  await getRegion(page, "Dependents").getByText("10 of 10 read").waitFor();
  await saveScreenshot(page, "web-example.png");
  assert.equal(reloads, 0);
  assert.deepEqual(problems, []);
});

test("2,000 services are searched, filtered and paged, and a change costs a few kilobytes", async (t) => {
  const { site, providers } = await startExample(t, { simulator: ["--services", "2000"], flags: ["--cache-ttl", "3s"] });
  const { page } = await openExample(t, site);
  let received = 0;
  page.on("websocket", (socket) => socket.on("framereceived", ({ payload }) => (received += payload.length)));
  await submitCredentials(page);
  await page.getByText("Connections 1–10 of 6004").waitFor();
  await page.getByText("None seen yet.").waitFor();
  await waitForGrid(page, 50);
  const rows = getRows(page, "Connections");
  assert.equal(await rows.count(), 10);

  t.diagnostic(`bytes to open the page: ${received}`);
  received = 0;
  providers.edit = ([{ connections }]) => Object.assign(connections[0], { name: "Aardvark", status: "needs_attention" });
  await rows.first().getByText("Aardvark").waitFor();
  await getRows(page, "Recent changes").getByText("Aardvark").waitFor();
  t.diagnostic(`bytes for a change: ${received}`);
  assert.ok(received < 20_000, `${received} bytes`);

  await clickPager(page, "Connections", "Next");
  await rows.getByText("Aardvark").waitFor({ state: "detached" });
  await page.getByText("Connections 11–20 of 6004").waitFor();
  await clickPager(page, "Connections", "Previous");
  await rows.getByText("Aardvark").waitFor();

  await clickPager(page, "Connections", "Next");
  await page.getByLabel("Search").fill(" AARDV ");
  await page.getByText("Connections 1–1 of 1").waitFor();
  await page.getByLabel("Status").selectOption("Connected");
  await page.getByText("Connections 0 of 0").waitFor();
});

test("the grid reaches any plugin and any of 450 Reasons, and surveys only what it shows", async (t) => {
  const { site, providers } = await startExample(t, { simulator: ["--reasons", "450"], flags: [] });
  let release;
  const held = new Promise((resolve) => (release = resolve));
  providers.hold = () => providers.surveyed.size > 47 && held;
  const { page } = await openExample(t, site);
  await submitCredentials(page);
  const grid = getRegion(page, "Plugin settings");
  await grid.getByText("47 of 50 read").waitFor();
  assert.equal(await grid.getByRole("progressbar").evaluate((bar) => bar.position), 47 / 50);
  assert.equal(await grid.getByRole("cell", { name: "…" }).count(), 3);
  release();
  await waitForGrid(page, 50);
  await grid.getByText("Plugins 1–5 of 40").waitFor();
  await grid.getByText("Reasons 1–10 of 450").waitFor();
  assert.equal(providers.surveyed.size, 50);

  await page.clock.pauseAt(await page.evaluate(() => Date.now() + 5000));
  await page.getByLabel("Find a plugin").pressSequentially("sentry");
  await page.clock.resume();
  await waitForGrid(page, 10);
  assert.deepEqual(await grid.getByRole("columnheader").allTextContents(), ["Reason", "Sentry"]);
  assert.equal(providers.surveyed.size, 60);

  await clickPager(page, "Reasons", "Next");
  await grid.getByText("Reasons 11–20 of 450").waitFor();
  await grid.getByText("…").first().waitFor({ state: "detached" });
  assert.equal(providers.surveyed.size, 70);

  await page.getByLabel("Find a Reason").fill("personal assistant");
  await page.getByLabel("Find a plugin").fill("status-page");
  await grid.getByRole("row", { name: /Personal assistant.*Not found/ }).first().waitFor();
});

test("a connection's dependents are those that the gateway names, and unknown is never shown as none", async (t) => {
  const { site, gateway, providers } = await startExample(t, { flags: [] });
  const { page } = await openExample(t, site);
  await submitCredentials(page);
  await waitForGrid(page, 50);
  async function selectConnection(search, name) {
    await page.getByLabel("Search").fill(search);
    await page.getByText("Connections 1–3 of 3").waitFor();
    await getRows(page, "Connections").filter({ hasText: name }).first().getByRole("button").click();
  }
  const dependents = getRegion(page, "Dependents");

  const response = await fetch(gateway.endpoint, {
    method: "POST",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${simulated.reasonKey}` },
    body: JSON.stringify({
      query: `{ organization { service(id: "linear") { connections { name dependents { own { reason { name } } possible { reason { name } } } } } } }`,
    }),
  });
  const [{ name, dependents: { own, possible } }] = (await response.json()).data.organization.service.connections;
  assert.ok(own.length > 0);
  await selectConnection("linear", name);
  await dependents.getByText("10 of 10 read").waitFor();
  const names = (settings) => settings.map(({ reason }) => reason.name).sort().join(", ");
  assert.deepEqual(await dependents.getByRole("paragraph").allTextContents(), [names(own), names(possible)]);

  await selectConnection("status page", "Status");
  await dependents.getByText("Not known").waitFor();

  providers.down = /plugins/;
  await selectConnection("sentry", "Sentry");
  await dependents.getByRole("alert").getByText("could not be read").waitFor();
  assert.deepEqual(await dependents.getByRole("paragraph").allTextContents(), ["None found so far", "None found so far"]);
});

test("counts are unknown while providers are down, and stale data is marked", async (t) => {
  const { site, providers } = await startExample(t);
  providers.down = /./;
  const { page } = await openExample(t, site);
  await submitCredentials(page);
  await page.getByRole("alert").getByText("TurnZero").waitFor();
  assert.deepEqual(await getCounts(page), Array(4).fill("Not known"));

  providers.down = /v3/;
  await page.getByText("TurnZero: up to date").waitFor();
  await page.getByText("Reason: failed").waitFor();
  await page.getByText("This list may be short").waitFor();
  assert.deepEqual(await getCounts(page), ["Not known", "Not known", "Not known", "At least 4"]);

  providers.down = null;
  await page.getByText("Reason: up to date").waitFor();
  const known = await getCounts(page);
  providers.down = /v3/;
  await page.getByText("Reason: stale").waitFor();
  await page.getByRole("alert").getByText("Showing data from").waitFor();
  assert.deepEqual(await getCounts(page), known);
  assert.equal(await getRows(page, "Recent changes").count(), 0);
});

test("long names wrap on a phone, and text is readable in both themes", async (t) => {
  const { site, providers } = await startExample(t);
  const { page } = await openExample(t, site, phone);
  await submitCredentials(page);
  await page.getByText("None seen yet.").waitFor();
  const long = "A".repeat(120);
  providers.edit = ([service]) => {
    service.name = long;
    Object.assign(service.connections[0], { name: long, accountName: long, status: "needs_attention" });
  };
  for (const name of ["Connections", "Recent changes", "Plugin settings"]) await getRegion(page, name).getByText(long).first().waitFor();
  await page.getByRole("button", { name: "Who depends on it?" }).first().click();
  await getRegion(page, "Dependents").getByText("10 of 10 read").waitFor();
  await waitForGrid(page, 50);

  const rightEdges = await page.locator(".badge, button").evaluateAll((all) => all.map((one) => one.getBoundingClientRect().right));
  assert.ok(Math.max(...rightEdges) <= phone.viewport.width);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), phone.viewport.width);
  assert.ok((await page.locator("[data-tone]").allTextContents()).every(Boolean), "a status has a colour and no words");
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    assert.deepEqual(await findLowContrastText(page), [], colorScheme);
  }
});
