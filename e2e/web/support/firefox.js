import puppeteer from "puppeteer-core";
import which from "which";

/**
 * Opens a page in a Firefox that can look up no host. `problems` collects its uncaught errors.
 * The page is Puppeteer's, because Playwright needs commands that Firefox ESR lacks.
 */
export async function openInFirefox(t, url) {
  const browser = await puppeteer.launch({
    browser: "firefox",
    executablePath: (await which("firefox-esr", { nothrow: true })) ?? (await which("firefox")),
    extraPrefsFirefox: { "network.dns.disabled": true },
    acceptInsecureCerts: true, // The proxy's certificate is self-signed.
    defaultViewport: { width: 1440, height: 900 },
    timeout: 60_000,
  });
  t.after(() => browser.close());
  const [page] = await browser.pages();
  page.setDefaultTimeout(60_000);

  const problems = [];
  page.on("pageerror", (error) => problems.push(error.message));
  await page.goto(url);
  return { page, problems };
}
