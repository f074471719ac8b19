import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { examples } from "../../server/playground/assets/examples.js";
import { phone, saveScreenshot } from "./support/browser.js";
import { findLowContrastText } from "./support/contrast.js";
import { openInFirefox } from "./support/firefox.js";
import { startGateway } from "./support/gateway.js";
import * as ui from "./support/playground.js";
import { startProxy } from "./support/proxy.js";

let demo;
before(async () => (demo = await startGateway("--demo")));
after(() => demo.stop());

test("the examples run in the demo, with no network", async (t) => {
  const { page, problems } = await ui.openPlayground(t, demo.url);

  const titles = await ui.getTabTitles(page);
  assert.equal(titles.length, examples.length);
  const data = {};
  for (const title of titles) {
    const result = await ui.runOperation(page, title);
    assert.equal(result.errors, undefined, title);
    data[title] = result.data;
  }
  assert.equal(data.Connections.connections.nodes.length, 5);
  assert.deepEqual(data.Connections.connections.sources.map(({ state }) => state), ["FRESH", "FRESH"]);
  assert.ok(data.Connections.turnZero.connections.length > 0);
  assert.ok(data.Affected.connections.nodes.some(({ dependents }) => dependents.own.length > 0));
  assert.ok(data.Review.organization.pluginSurvey.coverage.done);
  assert.ok(data.LiveCounts.live.connections.counts.connected > 0);
  assert.ok(data.Services.organization.services.nodes.length > 0);
  assert.ok(data.PluginSettings.organization.pluginSettings.length > 0);
  assert.ok(data.Events.events.recordedSince);
  assert.ok(data.Refresh.refresh.query.connections.sources.length > 0);

  await ui.getTab(page, titles[0]).click();
  await ui.openDocs(page);
  await page.mouse.move(0, 0);
  await saveScreenshot(page, "playground.png");

  // A dialog adds a style element, which the content security policy must allow.
  await page.getByRole("button", { name: "Open settings dialog" }).click();
  await page.getByRole("dialog").waitFor();
  assert.equal(await page.getByText("runs only stored documents").count(), 0);
  assert.deepEqual(problems, []);
});

test("on a gateway that runs only stored documents, the page says so, and runs those", async (t) => {
  const manifest = new URL("dist/playground-documents.json", import.meta.url);
  const listed = "{ organization { name } }";
  writeFileSync(manifest, JSON.stringify({ listed }));
  const strict = await startGateway("--demo", "--documents", fileURLToPath(manifest), "--only-documents");
  t.after(strict.stop);

  const { page } = await ui.openPlayground(t, strict.url);
  await page.getByRole("alert").getByText("runs only stored documents").waitFor();
  await ui.waitForResult(page, "OPERATION_NOT_ALLOWED"); // The response to the docs pane's query.
  await ui.setEditorText(page, listed);
  await ui.clickPlay(page);
  await ui.waitForResult(page, "Example Works");
});

test("behind a TLS proxy with a path prefix, a subscription runs over wss until it is stopped", async (t) => {
  const proxy = await startProxy(t, demo.url, { tls: true, prefix: "/tools/switchboard" });
  const { page, problems } = await ui.openPlayground(t, `${proxy.url}/`);
  assert.ok((await ui.runOperation(page, "Services")).data.organization.services.totalCount > 0);

  const opened = page.waitForEvent("websocket");
  assert.ok((await ui.runOperation(page, "LiveUpdates")).data.connectionUpdates.connections.length > 0);
  const socket = await opened;
  assert.equal(socket.url(), proxy.endpoint.replace("https:", "wss:"));
  await ui.waitForResult(page, '"kind": "CHANGED"');

  await Promise.all([socket.waitForEvent("close"), ui.clickStop(page)]);
  assert.deepEqual(problems, []);
});

test("in Firefox it subscribes over wss, queries and keeps its tabs", async (t) => {
  const proxy = await startProxy(t, demo.url, { tls: true });
  const { page, problems } = await openInFirefox(t, proxy.url);
  const shown = (pane, text) => page.waitForSelector(`${pane} .CodeMirror ::-p-text(${text})`);

  await page.locator(".graphiql-tab ::-p-text(LiveUpdates)").click();
  await page.locator(".graphiql-execute-button").click();
  await shown(".result-window", "connectionUpdates");

  await page.locator(".graphiql-tab-add").click();
  await page.locator(".graphiql-query-editor .CodeMirror").click();
  await page.keyboard.down("Control");
  await page.keyboard.press("a");
  await page.keyboard.up("Control");
  await page.keyboard.type("{mine:organization{name}}");
  await page.locator(".graphiql-execute-button").click();
  await shown(".result-window", "Example Works");

  await page.reload();
  await shown(".graphiql-query-editor", "mine");
  assert.deepEqual(problems, []);
});

test("on a phone the editor, the result and the docs each have the screen's width", async (t) => {
  const { page } = await ui.openPlayground(t, demo.url, phone);
  await ui.runOperation(page);
  await ui.openDocs(page);
  for (const pane of [".graphiql-query-editor .CodeMirror", ".result-window .CodeMirror", ".graphiql-plugin"]) {
    const { width, height } = await page.locator(pane).boundingBox();
    assert.ok(width >= 300 && height >= 200, `${pane} is ${width} by ${height}`);
  }
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), phone.viewport.width);
});

test("the editors have names, and the keyboard can leave each", async (t) => {
  const { page } = await ui.openPlayground(t, demo.url);
  const getFocusedLabel = () => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
  async function press(...keys) {
    for (const key of keys) await page.keyboard.press(key);
    return getFocusedLabel();
  }

  await ui.setEditorText(page, "{}");
  assert.match(await press("Home", "Tab"), /^Operation.*Escape and then Tab/);
  assert.match(await ui.getEditorText(page, "query"), /^\s+\{\}$/);
  assert.match(await press("Escape", "Tab"), /^Execute query/);
  assert.match(await press("Shift+Tab"), /^Operation/);
  assert.equal(await press("Escape", "Shift+Tab"), "New tab");

  // The variables are skipped while they are collapsed.
  await page.getByRole("button", { name: "Show editor tools" }).focus();
  assert.equal(await press("Tab"), "Result");
  assert.equal(await press("Shift+Tab"), "Show editor tools");
  await press("Enter");
  await page.getByRole("textbox", { name: "Variables" }).waitFor({ state: "attached" });
  assert.match(await press("Tab"), /^Variables/);
  assert.equal(await press("Escape", "Tab"), "Result");
});

test("text has a contrast of 4.5:1 in both themes", async (t) => {
  const { page } = await ui.openPlayground(t, demo.url);
  await ui.openDocs(page);
  await ui.setEditorText(page, `# Each kind of token.
query Kinds($all: Boolean = true) {
  list: connections(first: 1, filter: { statuses: [CONNECTED], search: "a" }) @include(if: $all) {
    totalCount
    pageInfo { hasNextPage }
    nodes { ... on Connection { name } }
  }
}`);
  await ui.runOperation(page);
  await page.locator(".result-window .cm-string").first().waitFor();
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    assert.deepEqual(await findLowContrastText(page), [], colorScheme);
  }
});
