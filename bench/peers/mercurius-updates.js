// connectionUpdates on Mercurius, with one poll for each credential: node mercurius-updates.js PORT PROVIDER_URL
import { EventEmitter, on } from "node:events";
import fastify from "fastify";
import mercurius from "mercurius";

const [port, provider] = process.argv.slice(2);
const POLL_MS = 20_000;

const schema = `
  type Query { unused: Boolean }
  type Subscription { connectionUpdates: ConnectionUpdate! }
  type ConnectionUpdate { connections: [Connection!]! changes: [ConnectionChange!]! }
  type ConnectionChange { kind: String! connection: Connection! }
  type Connection { name: String! status: String! }`;

async function fetchJSON(authorization, path) {
  const response = await fetch(provider + path, { headers: { authorization } });
  if (!response.ok) throw new Error(`provider returned ${response.status}`);
  return response.json();
}

async function startFeed(authorization) {
  const { org_id } = await fetchJSON(authorization, "/v3/self");
  const listConnections = async () =>
    (await fetchJSON(authorization, `/v3/organizations/${org_id}/connections`)).services.flatMap((service) => service.connections);
  const feed = { connections: await listConnections(), updates: new EventEmitter().setMaxListeners(0) };
  setInterval(async () => {
    const before = new Map(feed.connections.map(({ id, status }) => [id, status]));
    const connections = (feed.connections = await listConnections());
    const changes = connections.filter(({ id, status }) => before.get(id) !== status).map((connection) => ({ kind: "CHANGED", connection }));
    if (changes.length > 0) feed.updates.emit("update", { connections, changes });
  }, POLL_MS);
  return feed;
}

const feeds = new Map();

async function* subscribe(_, __, { authorization }) {
  if (!feeds.has(authorization)) feeds.set(authorization, startFeed(authorization));
  const feed = await feeds.get(authorization);
  const updates = on(feed.updates, "update");
  yield { connectionUpdates: { connections: feed.connections, changes: [] } };
  for await (const [connectionUpdates] of updates) yield { connectionUpdates };
}

await fastify()
  .register(mercurius, {
    schema,
    resolvers: { Subscription: { connectionUpdates: { subscribe } } },
    subscription: { context: (_, { headers }) => ({ authorization: headers.authorization }) },
  })
  .listen({ port: Number(port), host: "127.0.0.1", backlog: 4096 });
