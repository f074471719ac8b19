// CodeMirror extensions. GraphiQL shares one set of editors among all tabs, and loads a tab's text with setValue.

/** @typedef {import("codemirror").Editor} Editor */

/**
 * Sets an editor's screen reader label, and lets keyboard focus leave it. Tab indents, unless it follows Escape or the editor is read-only.
 * @param {Editor} editor
 * @param {string} name
 */
export function makeAccessible(editor, name) {
  const readOnly = editor.isReadOnly();
  editor.setOption("screenReaderLabel", readOnly ? name : `${name}. To leave, press Escape and then Tab.`);
  let escaped = false;
  editor.on("keydown", (_, event) => {
    if (event.key === "Tab" && (escaped || readOnly)) Object.assign(event, { codemirrorIgnore: true });
    if (event.key !== "Shift") escaped = event.key === "Escape";
  });
}

/**
 * Gives each tab its own undo history, cursor and scroll position.
 * @param {Editor} editor
 * @returns {(from: string, to: string) => void} to call with the tabs' ids, once the editor has the new tab's text
 */
export function keepStateByTab(editor) {
  const takeSnapshot = () => ({ history: editor.getHistory(), selections: editor.listSelections(), scroll: editor.getScrollInfo() });
  /** @type {Map<string, ReturnType<typeof takeSnapshot>>} */
  const states = new Map();
  let beforeSetValue = takeSnapshot();

  editor.on("beforeChange", (_, change) => {
    if (change.origin !== "setValue") return;
    beforeSetValue = takeSnapshot();
    // A click on the active tab sets the same text again, which must not add an undo step.
    if (change.text.join("\n") === editor.getValue()) change.cancel();
  });

  return (from, to) => {
    states.set(from, beforeSetValue);
    const state = states.get(to);
    if (!state) return editor.clearHistory();
    editor.setSelections(state.selections, undefined, { scroll: false });
    editor.setHistory(state.history);
    editor.scrollTo(state.scroll.left, state.scroll.top);
  };
}

/**
 * Preserves the scroll position when an event or a deferred part updates the result, and clears earlier results from the undo history.
 * @param {Editor} editor
 */
export function preserveScrollPosition(editor) {
  let top = 0;
  editor.on("beforeChange", () => (top = editor.getScrollInfo().top));
  editor.on("change", () => {
    editor.clearHistory();
    editor.scrollTo(null, top);
  });
}
