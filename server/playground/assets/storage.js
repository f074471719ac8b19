// GraphiQL's storage adapter. saved-tabs.js saves the tabs; this module merges the history of several windows.
import { activeTabCopyKeys, initialTabsJSON, tabsKey } from "./saved-tabs.js";

/**
 * The history's lists, each saved as {"NAME": [entries]}, with the entries that this window last read or wrote.
 * @type {Map<string, { name: string, limit: number, known: string[] }>}
 */
const lists = new Map([
  ["graphiql:queries", { name: "queries", limit: 20, known: [] }], // GraphiQL's own limit
  ["graphiql:favorites", { name: "favorites", limit: Infinity, known: [] }],
]);

/**
 * @param {string | null} json
 * @param {string} name
 * @returns {string[]} each entry as JSON, so that entries can be compared
 */
const parseEntries = (json, name) => (json ? JSON.parse(json)[name].map((/** @type {object} */ entry) => JSON.stringify(entry)) : []);

const listGraphiQLKeys = () => Object.keys(localStorage).filter((key) => key.startsWith("graphiql:"));

/** @type {import("@graphiql/toolkit").Storage} */
export const storage = {
  getItem(key) {
    if (key === tabsKey) return initialTabsJSON;
    if (activeTabCopyKeys.includes(key)) return null;
    const value = localStorage.getItem(key);
    const list = lists.get(key);
    if (list) list.known = parseEntries(value, list.name);
    return value;
  },

  setItem(key, value) {
    if (key === tabsKey || activeTabCopyKeys.includes(key)) return;
    const list = lists.get(key);
    if (!list) return localStorage.setItem(key, value);

    const { name, limit, known } = list;
    const [saved, ours] = [parseEntries(localStorage.getItem(key), name), parseEntries(value, name)];
    const addedElsewhere = saved.filter((entry) => !known.includes(entry) && !ours.includes(entry));
    const notRemovedElsewhere = ours.filter((entry) => saved.includes(entry) || !known.includes(entry));
    localStorage.setItem(key, `{"${name}":[${[...addedElsewhere, ...notRemovedElsewhere].slice(-limit).join()}]}`);
    list.known = ours;
  },

  removeItem: (key) => localStorage.removeItem(key),
  clear: () => listGraphiQLKeys().forEach((key) => localStorage.removeItem(key)),
  get length() {
    return listGraphiQLKeys().length;
  },
};
