import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import sirv from "sirv";
import { openPage } from "./browser.js";
import { serve, simulated, startGateway } from "./gateway.js";

const built = fileURLToPath(new URL("../dist/web-example", import.meta.url));
const placeholder = "ENDPOINT_OF_THE_TEST";
let building;

/** Serves examples/web. It is built once, and calls the gateway that the test puts in `site.endpoint`. */
export async function startSite(t) {
  await (building ??= promisify(execFile)("npm", ["run", "build", "--", "--outDir", built, "--emptyOutDir"], {
    cwd: fileURLToPath(new URL("../../../examples/web", import.meta.url)),
    env: { ...process.env, VITE_GATEWAY_URL: placeholder },
  }));
  const files = sirv(built, { dev: true });
  const site = await serve(async (request, response) => {
    if (!request.url.endsWith(".js")) return files(request, response);
    const script = await readFile(join(built, request.url), "utf8");
    response.writeHead(200, { "Content-Type": "text/javascript" }).end(script.replace(placeholder, site.endpoint));
  });
  t.after(site.stop);
  return site;
}

/**
 * Runs the simulator behind a server that the test controls:
 *
 *   providers.down = /pattern/        returns 503 for these paths
 *   providers.edit = services => {}   modifies the catalog response
 *   providers.hold = slug => promise  blocks a call for plugin settings
 *   providers.surveyed                the set of "slug reasonId" that were requested
 */
async function startProviders(t, flags) {
  const simulator = await startGateway("simulate", ...flags);
  t.after(simulator.stop);
  const server = await serve(async (request, response) => {
    const { url, method, headers } = request;
    if (providers.down?.test(url)) return response.writeHead(503).end();
    const [, slug, reasonId] = url.match(/\/plugins\/(.+)\/reasons\/(.+)/) ?? [];
    if (slug) {
      providers.surveyed.add(`${slug} ${reasonId}`);
      await providers.hold(slug);
    }
    try {
      const upstreamResponse = await fetch(simulator.url + url, { method, headers: { authorization: headers.authorization }, body: method === "POST" ? "{}" : null });
      const body = await upstreamResponse.json();
      if (body.services) providers.edit(body.services);
      response.writeHead(upstreamResponse.status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
    } catch {
      response.destroy(); // The simulator has stopped with its test.
    }
  });
  t.after(server.stop);
  const providers = { url: server.url, down: null, edit() {}, hold() {}, surveyed: new Set() };
  return providers;
}

/** Starts the site, providers, and a gateway that allows the site's origin. */
export async function startExample(t, { simulator = [], flags = ["--cache-ttl", "1s"] } = {}) {
  const [site, providers] = await Promise.all([startSite(t), startProviders(t, simulator)]);
  const gateway = await startGateway("--reason-url", providers.url, "--turnzero-url", providers.url, "--cors-origin", site.url, ...flags);
  t.after(gateway.stop);
  site.endpoint = gateway.endpoint;
  return { site, providers, gateway };
}

/** Opens the page with a running fake clock, which `page.clock` can advance. */
export async function openExample(t, site, options) {
  const opened = await openPage(t, "about:blank", options);
  await opened.page.clock.install();
  await opened.page.goto(site.url);
  return opened;
}

export async function submitCredentials(page, { reasonKey = "", turnZeroToken = "" } = simulated) {
  await page.getByLabel("Reason key").fill(reasonKey);
  await page.getByLabel("TurnZero token").fill(turnZeroToken);
  await page.getByRole("button", { name: "Connect", exact: true }).click();
}

export const getRegion = (page, name) => page.getByRole("region", { name, exact: true });
export const getRows = (page, name) => getRegion(page, name).getByRole("listitem");
export const getStatus = (page, text) => page.getByRole("status").getByText(text, { exact: true });
export const getCounts = (page) => page.getByRole("definition").allTextContents();
