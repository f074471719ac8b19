// The benchmark's graph on Mercurius with its JIT: node mercurius.js PORT PROVIDER_URL [TTL_MS]
import { readFileSync } from "node:fs";
import fastify from "fastify";
import mercurius from "mercurius";

const [port, provider, ttl = 30_000] = process.argv.slice(2);
const typeDefs = readFileSync(new URL("schema.graphql", import.meta.url), "utf8");
const TTL_MS = Number(ttl);
const cache = new Map();

// A warm read returns a plain value, not a promise, which is this server's fastest path.
function readEntry({ authorization = "" }, path, transform = (body) => body) {
  const key = authorization + path;
  let entry = cache.get(key);
  if (!entry || entry.expires < Date.now()) {
    entry = { expires: Date.now() + TTL_MS };
    entry.value = fetch(provider + path, { headers: { authorization } }).then(async (response) => {
      if (!response.ok) {
        cache.delete(key); // The next poll tries again.
        await response.arrayBuffer();
        throw new Error(`provider returned ${response.status}`);
      }
      return (entry.value = transform(await response.json()));
    });
    cache.set(key, entry);
  }
  return entry.value;
}

const resolvers = {
  Query: { organization: (_, __, caller) => readEntry(caller, "/v3/self") },
  Organization: {
    services: ({ org_id }, _, caller) =>
      readEntry(caller, `/v3/organizations/${org_id}/connections`, (body) => ({ nodes: body.services })),
    reasons: ({ org_id }, _, caller) =>
      readEntry(caller, `/v3/organizations/${org_id}/reasons`, (body) => body.items.map((item) => ({ ...item, org_id }))),
  },
  Reason: {
    pluginSettings: ({ id, org_id }, { slug }, caller) =>
      readEntry(caller, `/v3/organizations/${org_id}/plugins/${slug}/reasons/${id}`),
  },
  PluginSettings: { mode: (settings) => settings.reason_mode, teamReason: (settings) => settings.team_reason },
  Service: { statusReason: (service) => service.reason },
  ServiceConnection: { statusReason: (connection) => connection.reason },
};

const context = ({ headers }) => ({ authorization: headers.authorization });
await fastify().register(mercurius, { schema: typeDefs, resolvers, jit: 1, context }).listen({ port: Number(port), host: "127.0.0.1" });
