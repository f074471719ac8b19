// Isolates text by tab, and results by tab and credential, through GraphiQL's public hooks.
import { onCredentialChange } from "./credentials.js";
import { keepStateByTab, makeAccessible, preserveScrollPosition } from "./editors.js";
import { gateway } from "./fetcher.js";
import { saveTabs } from "./saved-tabs.js";

const { useEditorContext, useExecutionContext, useSchemaStore } = GraphiQL.React;
const { useEffect, useLayoutEffect, useRef } = React;

const storageError = /** @type {HTMLElement} */ (document.getElementById("storage-error"));

/** A child of GraphiQL that renders nothing. */
export function Session() {
  useEditorExtensions();
  useSavedTabs();
  useSeparateTabs();
  useResultResetOnCredentialChange();
  useSchemaRecovery();
  return null;
}

function useEditorExtensions() {
  const { queryEditor, variableEditor, responseEditor } = useEditorContext({ nonNull: true });
  useLayoutEffect(() => {
    if (!queryEditor || !variableEditor || !responseEditor) return;
    makeAccessible(queryEditor, "Operation");
    makeAccessible(variableEditor, "Variables");
    makeAccessible(responseEditor, "Result");
    preserveScrollPosition(responseEditor);
  }, [queryEditor, variableEditor, responseEditor]);
}

function useSavedTabs() {
  const { tabs, activeTabIndex, queryEditor, variableEditor, updateActiveTabValues } = useEditorContext({ nonNull: true });

  // GraphiQL debounces copying an edit to its tab, and loses the edit if the tab changes first.
  useLayoutEffect(() => {
    if (!queryEditor || !variableEditor) return;
    // A microtask is needed, because a tab change sets the editors one at a time during React's render.
    const copyToTab = () => queueMicrotask(() => updateActiveTabValues({ query: queryEditor.getValue(), variables: variableEditor.getValue() }));
    const editors = [queryEditor, variableEditor];
    for (const editor of editors) editor.on("changes", copyToTab);
    return () => editors.forEach((editor) => editor.off("changes", copyToTab));
  }, [queryEditor, variableEditor, updateActiveTabValues]);

  useLayoutEffect(() => {
    try {
      saveTabs(tabs, activeTabIndex);
      storageError.textContent = "";
    } catch {
      storageError.textContent = "Your tabs cannot be saved: the browser's storage for this site is full.";
    }
  }, [tabs, activeTabIndex]);
}

function useSeparateTabs() {
  const { tabs, activeTabIndex, changeTab, queryEditor, variableEditor, responseEditor } = useEditorContext({ nonNull: true });
  const { stop } = useExecutionContext({ nonNull: true });

  const switchers = useRef(/** @type {ReturnType<typeof keepStateByTab>[]} */ ([]));
  useLayoutEffect(() => {
    if (queryEditor && variableEditor) switchers.current = [queryEditor, variableEditor].map(keepStateByTab);
  }, [queryEditor, variableEditor]);

  const { id } = tabs[activeTabIndex];
  const shown = useRef({ id, count: tabs.length });
  useLayoutEffect(() => {
    const before = shown.current;
    shown.current = { id, count: tabs.length };
    if (id === before.id) return;

    stop(); // Otherwise the previous tab's response would appear in this tab.
    for (const switchState of switchers.current) switchState(before.id, id);
    responseEditor?.scrollTo(0, 0);

    // GraphiQL moves one tab to the left whichever tab was closed.
    const previousIndex = tabs.findIndex((tab) => tab.id === before.id);
    if (tabs.length < before.count && previousIndex >= 0) changeTab(previousIndex);
  });
}

function useResultResetOnCredentialChange() {
  const { tabs, activeTabIndex, moveTab, updateActiveTabValues, responseEditor } = useEditorContext({ nonNull: true });
  const { stop } = useExecutionContext({ nonNull: true });
  useLayoutEffect(() =>
    onCredentialChange(() => {
      // Only moveTab can change the other tabs. It finds the active tab by identity.
      moveTab(tabs.map((tab, i) => (i === activeTabIndex ? tab : { ...tab, response: null })));
      stop();
      updateActiveTabValues({ response: null });
      responseEditor?.setValue("");
    }),
  );
}

function useSchemaRecovery() {
  const { introspect } = useSchemaStore();
  useEffect(() => {
    gateway.addEventListener("reachable", introspect);
    return () => gateway.removeEventListener("reachable", introspect);
  }, [introspect]);
}
