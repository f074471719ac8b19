import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { binary, simulated, startGateway } from "./support/gateway.js";
import * as ui from "./support/playground.js";

let simulator, gateway;
const startOnSimulator = (...args) => startGateway("--reason-url", simulator.url, "--turnzero-url", simulator.url, ...args);
before(async () => {
  simulator = await startGateway("simulate");
  gateway = await startOnSimulator();
});
after(() => Promise.all([gateway.stop(), simulator.stop()]));

const { reasonKey, turnZeroToken } = simulated;
const states = (sources) => sources.map(({ state }) => state);

test("typed credentials are sent, and neither they nor results are in any storage", async (t) => {
  const { page } = await ui.openPlayground(t, gateway.url);
  assert.equal((await ui.runOperation(page, "Services")).errors[0].extensions.code, "UNAUTHENTICATED");

  await page.getByLabel("Reason key").fill(reasonKey);
  await page.getByLabel("TurnZero token").fill(turnZeroToken);
  assert.deepEqual(states((await ui.runOperation(page, "Connections")).data.connections.sources), ["FRESH", "FRESH"]);
  assert.deepEqual(states((await ui.runOperation(page, "LiveUpdates")).data.connectionUpdates.sources), ["FRESH", "FRESH"]);

  const stored = JSON.stringify([
    await page.context().storageState({ indexedDB: true }),
    await page.evaluate(() => [{ ...sessionStorage }, history.state, location.href]),
  ]);
  assert.match(stored, /graphiql:queries/);
  for (const secret of [reasonKey, turnZeroToken, "FRESH"]) assert.ok(!stored.includes(secret), stored);

  await ui.reload(page);
  assert.equal(await page.getByLabel("Reason key").inputValue(), "");
  assert.equal(await page.getByLabel("TurnZero token").inputValue(), "");
});

test("changing or clearing a credential ends the stream and empties every tab's result", async (t) => {
  const { page } = await ui.openPlayground(t, gateway.url);
  await page.getByLabel("Reason key").fill(reasonKey);
  for (const next of ["reason_other_browser", ""]) {
    assert.ok((await ui.runOperation(page, "Services")).data.organization);
    const [socket, { data }] = await Promise.all([page.waitForEvent("websocket"), ui.runOperation(page, "LiveUpdates")]);
    assert.ok(data.connectionUpdates);

    await Promise.all([socket.waitForEvent("close"), page.getByLabel("Reason key").fill(next)]);
    await ui.waitUntilIdle(page);
    assert.equal(await ui.getEditorText(page, "result"), "");
    for (const title of ["Services", "LiveUpdates"]) {
      await ui.getTab(page, title).click();
      assert.equal(await ui.getEditorText(page, "result"), "", title);
    }
  }
});

test("a pasted key is normalized, or gets a clear error while the docs keep working", async (t) => {
  const { page } = await ui.openPlayground(t, gateway.url);
  const field = page.getByLabel("Reason key");
  await ui.setEditorText(page, "{ organization { name } }");

  for (const pasted of [
    ` bearer  ${reasonKey} `,
    `Authorization: Bearer ${reasonKey}`,
    `-H 'authorization:Bearer ${reasonKey}' \\`,
    `"Authorization": "Bearer ${reasonKey}",`,
    `export REASON_API_KEY=“${reasonKey}”`,
    `\uFEFF${reasonKey}\u200B\u00A0`,
  ]) {
    await field.fill(pasted);
    assert.deepEqual(await ui.runOperation(page), { data: { organization: { name: "Example Works" } } }, pasted);
  }

  for (const [pasted, problem] of [
    [`${reasonKey} x`, "has a space"],
    [`X-TurnZero-Authorization: Bearer ${turnZeroToken}`, "contains a header other than"],
    [`${reasonKey}…`, "has the character “…”"],
  ]) {
    await field.fill(pasted);
    const message = await page.getByRole("alert").getByText(`The field “Reason key” ${problem}`).textContent();
    assert.deepEqual(await ui.runOperation(page), { errors: [{ message }] });
  }
  await page.getByRole("button", { name: "Re-fetch GraphQL schema" }).click();
  await ui.openDocs(page);
});

test("a gateway with a clients file prompts for a gateway key, and accepts it as `gateway key` prints it", async (t) => {
  const printed = execFileSync(binary, ["key"], { encoding: "utf8", env: {} });
  const line = (name) => printed.split("\n").find((line) => line.startsWith(`${name}: `));
  const directory = mkdtempSync(join(tmpdir(), "playground-"));
  t.after(() => rmSync(directory, { recursive: true }));
  writeFileSync(join(directory, "reason"), reasonKey);
  writeFileSync(join(directory, "clients.yaml"), `version: 1
accounts:
  main:
    reason: {file: reason}
clients:
  - name: browser
    account: main
    ${line("key_hash")}
`);
  const withClients = await startOnSimulator("--clients", join(directory, "clients.yaml"));
  t.after(withClients.stop);

  const { page } = await ui.openPlayground(t, withClients.url);
  assert.deepEqual(await page.locator(".page-header .name").allTextContents(), ["Gateway key"]);
  await page.getByLabel("Gateway key").fill(line("key"));
  assert.equal((await ui.runOperation(page, "Services")).data.organization.name, "Example Works");
});
