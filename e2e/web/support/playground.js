// User actions in the playground.
import { openPage } from "./browser.js";

const editors = { query: ".graphiql-query-editor", variables: ".graphiql-editor-tool", result: ".result-window" };

export const waitUntilReady = (page) => page.getByRole("textbox", { name: "Result" }).waitFor({ state: "attached" });

export async function openPlayground(t, url, options) {
  const opened = await openPage(t, url, options);
  await waitUntilReady(opened.page);
  return opened;
}

export async function reload(page) {
  await page.reload();
  await waitUntilReady(page);
}

/** Opens the same playground in a second window of the same profile. */
export async function openSecondWindow(page) {
  const second = await page.context().newPage();
  await second.goto(page.url());
  await waitUntilReady(second);
  return second;
}

export const getTab = (page, name) => page.getByRole("tab").getByRole("button", { name, exact: true });
export const getTabTitles = (page) => page.locator(".graphiql-tab-button").allTextContents();
export const getActiveTitle = (page) => page.locator(".graphiql-tab-active .graphiql-tab-button").textContent();
export const addTab = (page) => page.getByRole("button", { name: "New tab" }).click();
export const clickPlay = (page) => page.getByRole("button", { name: "Execute query" }).click();
export const clickStop = (page) => page.getByRole("button", { name: "Stop query" }).click();
export const waitUntilIdle = (page) => page.getByRole("button", { name: "Execute query" }).waitFor();

export async function closeTab(page, name) {
  await getTab(page, name).hover();
  await getTab(page, name).locator("..").getByRole("button", { name: "Close Tab" }).click();
}

/** Reads the text through CodeMirror's API, because the DOM has only the visible lines. */
export const getEditorText = (page, editor) => page.locator(`${editors[editor]} .CodeMirror`).evaluate((element) => element.CodeMirror.getValue());

/** Replaces an editor's text in one edit, as a paste does. */
export async function setEditorText(page, text, editor = "query") {
  await page.locator(`${editors[editor]} .CodeMirror`).click();
  await page.keyboard.press("ControlOrMeta+a");
  await page.keyboard.insertText(text);
  await page.waitForFunction(
    ([selector, text]) => document.querySelector(selector).CodeMirror.getValue() === text,
    [`${editors[editor]} .CodeMirror`, text],
  );
}

/** Waits until the result contains `text`, and returns it parsed. */
export async function waitForResult(page, text) {
  const shown = await page.waitForFunction((text) => {
    const result = document.querySelector(".result-window .CodeMirror").CodeMirror.getValue();
    return result.includes(text) && result;
  }, text);
  return JSON.parse(await shown.jsonValue());
}

/** Runs the tab `name`, or the active tab, and returns its first result. */
export async function runOperation(page, name) {
  if (name) await getTab(page, name).click();
  await clickPlay(page);
  return waitForResult(page, "{");
}

export async function openDocs(page) {
  await page.getByRole("button", { name: "Show Documentation Explorer" }).click();
  await page.locator(".graphiql-doc-explorer").getByText("Query", { exact: true }).click();
  await page.getByText("One graph over two providers").waitFor();
}
