// Saves the tabs in GraphiQL's format, synchronously, and merged with those of other windows.
//
// GraphiQL would write its whole list after 500 ms, and overwrite what another window has saved. Here a window
// applies only its changes since its last save. If two windows edit one tab, both versions are kept.

/** @typedef {import("@graphiql/react").TabsState["tabs"][number]} Tab */

export const tabsKey = "graphiql:tabState";
/** The keys of GraphiQL's copy of the active tab. They are never written, because a copy that differs from the list creates a duplicate tab. */
export const activeTabCopyKeys = ["graphiql:query", "graphiql:variables", "graphiql:operationName"];
// This key is in sessionStorage, so that each window restores its own active tab.
const activeKey = "switchboard:activeTab";

/** @returns {{ tabs: Tab[], activeTabIndex: number }} */
function loadTabs() {
  try {
    const { tabs, activeTabIndex } = JSON.parse(localStorage.getItem(tabsKey) ?? "");
    return { tabs: tabs.filter((/** @type {Tab} */ tab) => tab.id), activeTabIndex };
  } catch {
    return { tabs: [], activeTabIndex: 0 };
  }
}

const initialState = loadTabs();
const initialTab =
  initialState.tabs.find(({ id }) => id === sessionStorage.getItem(activeKey)) ?? initialState.tabs[initialState.activeTabIndex] ?? initialState.tabs[0];

/** The state that GraphiQL reads at startup. If it is null, GraphiQL opens the examples. */
export const initialTabsJSON = initialTab ? JSON.stringify(initialState) : null;

/**
 * GraphiQL opens the tab that has this text, or else a new one.
 * A copy saved by an earlier release takes precedence, since it may contain an edit that its list lacks.
 * @type {{ query?: string, variables?: string }}
 */
export const initialText = (() => {
  if (!initialTab) return {};
  const [query, variables] = activeTabCopyKeys.map((key) => localStorage.getItem(key));
  if (query) return { query, variables: variables ?? "" };
  return { query: initialTab.query ?? "", variables: initialTab.variables ?? "" };
})();

/** This window's tabs when it last saved. */
let previous = initialState.tabs;
/**
 * For a tab that another window edited too, the id under which this window's version is saved.
 * @type {Map<string, string>}
 */
const forks = new Map();

/** @param {Tab} tab */
const getSavedId = (tab) => forks.get(tab.id) ?? tab.id;

/**
 * @param {Tab | undefined} a
 * @param {Tab | undefined} b
 */
const hasSameText = (a, b) => Boolean(a && b) && (a?.query ?? "") === (b?.query ?? "") && (a?.variables ?? "") === (b?.variables ?? "");

/**
 * Applies this window's changes to the saved list.
 * @param {Tab[]} saved
 * @param {Tab[]} tabs
 */
function mergeTabs(saved, tabs) {
  const merged = new Map(saved.map((tab) => [tab.id, tab]));
  const before = new Map(saved.length ? previous.map((tab) => [tab.id, tab]) : []);
  const open = new Set(tabs.map(({ id }) => id));

  for (const tab of before.values()) {
    if (!open.has(tab.id) && hasSameText(tab, merged.get(getSavedId(tab)))) merged.delete(getSavedId(tab));
  }
  for (const tab of tabs) {
    const [base, theirs] = [before.get(tab.id), merged.get(getSavedId(tab))];
    if (!hasSameText(tab, theirs)) {
      if (hasSameText(tab, base)) continue; // Only another window changed or closed it.
      if (theirs && !hasSameText(theirs, base)) forks.set(tab.id, crypto.getRandomValues(new Uint32Array(2)).join("-"));
    }
    merged.set(getSavedId(tab), { ...tab, id: getSavedId(tab) });
  }

  const oldOrder = [...before.keys()].filter((id) => open.has(id));
  const dragged = oldOrder.some((id, i) => id !== tabs[i].id);
  const order = dragged ? new Set([...tabs.map(getSavedId), ...merged.keys()]) : merged.keys();
  return [...order].flatMap((id) => merged.get(id) ?? []);
}

let lastSaved = "";

/**
 * It throws if the browser's storage is full.
 * @param {Tab[]} openTabs
 * @param {number} activeIndex
 */
export function saveTabs(openTabs, activeIndex) {
  // Results belong to a credential, and are never saved.
  const tabs = openTabs.map((tab) => ({ ...tab, hash: "", headers: null, response: null }));
  const state = JSON.stringify([tabs, activeIndex]);
  if (state === lastSaved) return;

  const merged = mergeTabs(loadTabs().tabs, tabs);
  const activeId = getSavedId(tabs[activeIndex]);
  const activeTabIndex = Math.max(0, merged.findIndex(({ id }) => id === activeId));
  localStorage.setItem(tabsKey, JSON.stringify({ tabs: merged, activeTabIndex }));
  for (const key of activeTabCopyKeys) localStorage.removeItem(key);
  [previous, lastSaved] = [tabs, state];
  sessionStorage.setItem(activeKey, activeId);
}
