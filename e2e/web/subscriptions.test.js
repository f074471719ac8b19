import assert from "node:assert/strict";
import { test } from "node:test";
import { createClient as createSSEClient } from "graphql-sse";
import { createClient as createWSClient } from "graphql-ws";
import WebSocket from "ws";
import { startGateway } from "./support/gateway.js";

const query = `subscription {
  connectionUpdates {
    connections { key provider status }
    changes { kind previousStatus changedFields connection { key status } }
  }
}`;

const clients = {
  "graphql-ws": (url) => createWSClient({ url: url.replace("http", "ws"), webSocketImpl: WebSocket, retryAttempts: 0 }),
  "graphql-sse": (url) => createSSEClient({ url, retryAttempts: 0 }),
};

for (const [name, createClient] of Object.entries(clients)) {
  test(`${name} gets the first event and a change`, async (t) => {
    const gateway = await startGateway("--demo");
    const client = createClient(gateway.endpoint);
    const events = client.iterate({ query });
    t.after(async () => {
      await events.return();
      await client.dispose();
      await gateway.stop();
    });
    async function nextUpdate() {
      const { value, done } = await events.next();
      assert.ok(!done, "the stream ended");
      assert.equal(value.errors, undefined);
      return value.data.connectionUpdates;
    }

    let update = await nextUpdate();
    assert.deepEqual(update.changes, []);
    assert.deepEqual(new Set(update.connections.map(({ provider }) => provider)), new Set(["REASON", "TURNZERO"]));

    let previous, change;
    while (!change) {
      [previous, update] = [update, await nextUpdate()];
      change = update.changes.find(({ changedFields }) => changedFields.includes("status"));
    }
    const getStatus = ({ connections }) => connections.find(({ key }) => key === change.connection.key).status;
    assert.equal(change.kind, "CHANGED");
    assert.equal(change.previousStatus, getStatus(previous));
    assert.equal(change.connection.status, getStatus(update));
    assert.notEqual(change.connection.status, change.previousStatus);
  });
}
