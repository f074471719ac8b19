import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { startGateway } from "./support/gateway.js";
import * as ui from "./support/playground.js";

let demo;
before(async () => (demo = await startGateway("--demo")));
after(() => demo.stop());

const buildQuery = (name) => `query ${name} { __typename }`;

async function addNamed(page, name) {
  await ui.addTab(page);
  await ui.setEditorText(page, buildQuery(name));
  await ui.getTab(page, name).waitFor();
}

async function undo(page, editor) {
  await page.getByRole("textbox", { name: editor }).focus();
  await page.keyboard.press("ControlOrMeta+z");
}

test("undo reverts this tab's last edit, and never restores another tab's text", async (t) => {
  const { page } = await ui.openPlayground(t, demo.url);
  await page.getByRole("button", { name: "Variables" }).click();
  await addNamed(page, "First");
  await ui.setEditorText(page, buildQuery("Second"));
  await ui.setEditorText(page, '{"a": 1}', "variables");

  await ui.getTab(page, "Services").click();
  await undo(page, "Operation");
  await undo(page, "Variables");
  assert.match(await ui.getEditorText(page, "query"), /query Services/);
  assert.equal(await ui.getEditorText(page, "variables"), "");

  await ui.getTab(page, "Second").click();
  await ui.getTab(page, "Second").click();
  assert.equal(await ui.getEditorText(page, "variables"), '{"a": 1}');
  await undo(page, "Operation");
  await undo(page, "Variables");
  assert.equal(await ui.getEditorText(page, "query"), buildQuery("First"));
  assert.equal(await ui.getEditorText(page, "variables"), "");
});

test("an edit, a change of tab and a reload with no pause between lose nothing and add nothing", async (t) => {
  const { page } = await ui.openPlayground(t, demo.url);
  const titles = await ui.getTabTitles(page);
  await page.getByRole("button", { name: "Variables" }).click();
  // With the clock stopped, none of GraphiQL's delayed saves happens.
  await page.clock.install();
  await page.clock.pauseAt(Date.now() + 3_600_000);
  await ui.setEditorText(page, buildQuery("Connections"));
  await ui.setEditorText(page, "null", "variables");
  await ui.getTab(page, "Services").click();
  await ui.reload(page);
  assert.deepEqual(await ui.getTabTitles(page), titles);
  assert.equal(await ui.getActiveTitle(page), "Services");

  await ui.getTab(page, "Connections").click();
  await ui.reload(page);
  assert.deepEqual(await ui.getTabTitles(page), titles);
  assert.equal(await ui.getEditorText(page, "query"), buildQuery("Connections"));
  assert.equal(await ui.getEditorText(page, "variables"), "null");
});

test("closing another tab leaves this one open", async (t) => {
  const { page } = await ui.openPlayground(t, demo.url);
  await ui.getTab(page, "Services").click();
  await ui.closeTab(page, "Refresh");
  await ui.getTab(page, "Refresh").waitFor({ state: "detached" });
  assert.equal(await ui.getActiveTitle(page), "Services");
  await undo(page, "Operation");
  assert.match(await ui.getEditorText(page, "query"), /query Services/);
});

test("two windows keep each other's tabs, edits and history", async (t) => {
  const { page: first } = await ui.openPlayground(t, demo.url);
  const examples = await ui.getTabTitles(first);
  const second = await ui.openSecondWindow(first);

  await ui.getTab(first, "Services").click();
  await ui.setEditorText(first, buildQuery("FirstEdit"));
  await ui.closeTab(first, "Refresh");
  await addNamed(first, "Added");
  await ui.runOperation(first);

  await ui.getTab(second, "Services").click();
  await ui.setEditorText(second, buildQuery("Draft"));
  await ui.setEditorText(second, buildQuery("SecondEdit"));
  await ui.getTab(second, "SecondEdit").waitFor();
  await ui.runOperation(second);
  await ui.getTab(second, "Connections").click();

  await ui.reload(first);
  const remaining = examples.filter((title) => title !== "Refresh").map((title) => (title === "Services" ? "FirstEdit" : title));
  assert.deepEqual(await ui.getTabTitles(first), [...remaining, "Added", "SecondEdit"]);
  assert.equal(await ui.getActiveTitle(first), "Added");
  await first.getByRole("button", { name: "Show History" }).click();
  assert.deepEqual(await first.locator(".graphiql-history-item-label").allTextContents(), ["SecondEdit", "Added"]);
});

test("a full storage is reported, and the page keeps working", async (t) => {
  const { page } = await ui.openPlayground(t, demo.url);
  await page.evaluate(() => {
    for (let size = 2 ** 23; size >= 1; size /= 2) {
      try {
        localStorage.setItem(`filler${size}`, "x".repeat(size));
      } catch {}
    }
  });
  await addNamed(page, "Unsaved");
  await page.getByRole("alert").getByText("Your tabs cannot be saved").waitFor();
  assert.equal((await ui.runOperation(page)).data.__typename, "Query");
});

// Chromium's localStorage after the playground of that commit was used. Never edit it.
const saved = JSON.parse(readFileSync(new URL("testdata/playground-storage-6c64c7b.json", import.meta.url)));
const savedTabs = JSON.parse(saved["graphiql:tabState"]).tabs;

function openWithStorage(t, items) {
  const localStorage = Object.entries(items).map(([name, value]) => ({ name, value }));
  return ui.openPlayground(t, demo.url, { storageState: { cookies: [], origins: [{ origin: demo.url, localStorage }] } });
}

test("what the first playground saved loads completely, and again after it is saved", async (t) => {
  const { page, problems } = await openWithStorage(t, saved);
  assert.equal(await ui.getActiveTitle(page), "Mine");
  for (const _ of ["as saved then", "as saved now"]) {
    assert.deepEqual(await ui.getTabTitles(page), savedTabs.map(({ title }) => title));
    for (const { title, query, variables } of savedTabs) {
      await ui.getTab(page, title).click();
      assert.equal(await ui.getEditorText(page, "query"), query);
      assert.equal(await ui.getEditorText(page, "variables"), variables ?? "");
    }
    await ui.reload(page);
  }
  await page.getByRole("button", { name: "Show History" }).click();
  await page.locator(".graphiql-history-item-label").getByText("Mine").waitFor();
  assert.equal(await page.locator('[aria-label="Remove favorite"]').count(), 1);
  assert.deepEqual(problems, []);
});

test("a last edit that the first playground saved beside its tabs opens as a tab, once", async (t) => {
  const { page } = await openWithStorage(t, { ...saved, "graphiql:query": buildQuery("Late") });
  await ui.reload(page);
  assert.deepEqual(await ui.getTabTitles(page), [...savedTabs.map(({ title }) => title), "Late"]);
});
