// Random use of several windows, against the module that saves the tabs. It needs no browser.
import assert from "node:assert/strict";
import { test } from "node:test";

function fakeStorage() {
  const items = new Map();
  return { getItem: (key) => items.get(key) ?? null, setItem: (key, value) => items.set(key, value), removeItem: (key) => items.delete(key) };
}

let loads = 0;
async function openWindow() {
  const { initialTabsJSON, saveTabs } = await import(`../../server/playground/assets/saved-tabs.js?window=${loads++}`);
  const tabs = initialTabsJSON ? JSON.parse(initialTabsJSON).tabs : [{ id: "kept", query: "example" }];
  saveTabs(tabs, 0);
  return { tabs, saveTabs };
}

test("the saved tabs are exactly those that no window has overwritten or closed", async () => {
  for (let seed = 1; seed <= 30; seed++) {
    let state = seed;
    const randomBelow = (n) => (state = (state * 48271) % 0x7fffffff) % n;
    Object.assign(globalThis, { localStorage: fakeStorage(), sessionStorage: fakeStorage() });
    const windows = [];
    while (windows.length <= seed % 3) windows.push(await openWindow());
    const expected = new Set(["example"]);

    for (let step = 0; step < 100; step++) {
      const which = randomBelow(windows.length);
      const { tabs, saveTabs } = windows[which];
      const [at, query, action] = [randomBelow(tabs.length), `text ${step}`, randomBelow(10)];
      if (action < 2) {
        tabs.push({ id: `tab ${step}`, query });
        expected.add(query);
      } else if (action < 6) {
        expected.delete(tabs[at].query);
        tabs[at] = { ...tabs[at], query };
        expected.add(query);
      } else if (action < 8) {
        if (tabs[at].id !== "kept") expected.delete(tabs.splice(at, 1)[0].query);
      } else if (action < 9) {
        tabs.unshift(...tabs.splice(at, 1));
      }
      if (action < 9) saveTabs(tabs, randomBelow(tabs.length));
      else windows[which] = await openWindow();

      const saved = JSON.parse(localStorage.getItem("graphiql:tabState")).tabs.map(({ query }) => query);
      const where = `seed ${seed}, step ${step}`;
      assert.deepEqual(saved.toSorted(), [...expected].sort(), where);
      if (windows.length === 1) assert.deepEqual(saved, windows[0].tabs.map(({ query }) => query), where);
    }
  }
});
