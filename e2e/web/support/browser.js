import { join } from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";
import which from "which";

// Chromium is slow to start, so the tests of a file share one. It can reach only loopback.
let launched;
const launch = async () =>
  chromium.launch({
    executablePath: await which("chromium"),
    args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
after(async () => (await launched)?.close());

export const phone = { viewport: { width: 390, height: 844 } };

/**
 * Opens a page with a profile of its own. `problems` collects its console errors and uncaught exceptions.
 * The options are those of Playwright's newContext.
 */
export async function openPage(t, url, options) {
  launched ??= launch();
  const context = await (await launched).newContext({
    viewport: { width: 1440, height: 900 },
    deviceScaleFactor: process.env.SCREENSHOTS ? 1.5 : 1,
    ignoreHTTPSErrors: true, // The proxy's certificate is self-signed.
    ...options,
  });
  t.after(() => context.close());
  context.setDefaultTimeout(60_000);
  const page = await context.newPage();

  const problems = [];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  await page.goto(url);
  return { page, problems };
}

/** Saves a screenshot for the docs, if SCREENSHOTS names a directory. */
export async function saveScreenshot(page, name) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, name), fullPage: true });
}
