import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { createClient } from "graphql-ws";
import WebSocket from "ws";
import { simulated, startGateway } from "./support/gateway.js";
import { startProxy } from "./support/proxy.js";

const manual = readFileSync(new URL("../../docs/frontends.md", import.meta.url), "utf8");
const [, snippet] = manual.match(/```ts\nimport \{ createClient \} from "graphql-ws";\n(.*?)```/s);
const AsyncFunction = (async () => {}).constructor;

test("the manual's graphql-ws snippet survives a long outage and an unresponsive network", async (t) => {
  const [first, second] = await Promise.all([startGateway("--demo"), startGateway("--demo")]);
  t.after(() => Promise.all([first.stop(), second.stop()]));
  const proxy = await startProxy(t, first.url);
  t.mock.timers.enable({ apis: ["setTimeout"] });

  const page = new EventEmitter();
  let client;
  let attempts = 0;
  const running = new AsyncFunction("createClient", "token", "render", snippet)(
    (options) => {
      client = createClient({ ...options, url: proxy.endpoint.replace("http", "ws"), webSocketImpl: WebSocket });
      client.on("connecting", () => attempts++);
      client.on("closed", () => page.emit("closed"));
      return client;
    },
    simulated.reasonKey,
    (data) => page.emit("render", data),
  );
  const ended = running.then(() => assert.fail("the snippet ended"));
  const waitForEvent = (event) => Promise.race([once(page, event), ended]);

  /** Advances the clock until the snippet reconnects, which must happen within limitSeconds. */
  async function waitForAttempt(limitSeconds) {
    const before = attempts;
    for (let seconds = 0; attempts === before; seconds++) {
      assert.ok(seconds <= limitSeconds, `no attempt within ${limitSeconds} s, after ${before}`);
      t.mock.timers.tick(1000);
      await Promise.race([setImmediate(), ended]);
    }
  }
  const waitForRender = async () => assert.ok((await waitForEvent("render"))[0].connectionUpdates.connections.length > 0);

  await waitForRender();
  await Promise.all([waitForEvent("closed"), first.stop()]);
  for (let failures = 0; failures < 50; failures++) await Promise.all([waitForEvent("closed"), waitForAttempt(10)]);

  proxy.target = second.url;
  await Promise.all([waitForAttempt(10), waitForRender()]);

  proxy.stallSockets();
  await waitForAttempt(30);
  await waitForRender();
  await client.dispose();
});
