import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { cp, rm, writeFile } from "node:fs/promises";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import compiler from "relay-compiler";
import relay from "relay-runtime";
import { simulated, startGateway } from "./support/gateway.js";
import { printSchema } from "./support/schema.js";

const headers = { "content-type": "application/json", authorization: `Bearer ${simulated.reasonKey}`, "x-turnzero-authorization": `Bearer ${simulated.turnZeroToken}` };

/** Compiles relay/ against the output of `gateway schema`, with the settings of docs/frontends.md and these. */
async function compile(name, settings = {}) {
  const project = new URL(`dist/${name}/`, import.meta.url);
  await rm(project, { recursive: true, force: true });
  await cp(new URL("relay", import.meta.url), new URL("src", project), { recursive: true });
  await writeFile(new URL("schema.graphql", project), await printSchema());
  // The artifacts name each other without an extension, which only a bundler or CommonJS can follow.
  await writeFile(new URL("package.json", project), '{ "type": "commonjs" }');
  await writeFile(new URL("documents.json", project), "{}"); // With persistConfig, the compiler adds to a file that must exist.
  await writeFile(new URL("relay.config.json", project), JSON.stringify({
    src: "src", schema: "schema.graphql", language: "javascript", eagerEsModules: false,
    schemaConfig: { nodeInterfaceIdField: "key", nodeInterfaceIdVariableName: "key" },
    ...settings,
  }));
  await promisify(execFile)(compiler, ["--noWatchman", "relay.config.json"], { cwd: fileURLToPath(project) });
  return async (artifact) => (await import(new URL(`src/__generated__/${artifact}.graphql.js`, project))).default;
}

/** A Relay client, which reads fragments from its store as the React hooks do. */
function createClient(gateway) {
  const sent = [];
  const post = async (body) => (await fetch(gateway.endpoint, { method: "POST", headers, body: JSON.stringify(body) })).json();
  const environment = new relay.Environment({
    getDataID: (object) => object.key,
    store: new relay.Store(new relay.RecordSource()),
    network: relay.Network.create(async ({ text, id }, variables) => {
      sent.push(id ? { doc_id: id, variables } : { query: text, variables });
      const response = await post(sent.at(-1));
      return { ...response, extensions: { ...response.extensions, is_final: true } };
    }),
  });
  return {
    sent,
    post,
    fetch(query, variables) {
      environment.retain(relay.createOperationDescriptor(query, variables));
      return relay.fetchQuery(environment, query, variables).toPromise();
    },
    read: (fragment, reference) => environment.lookup(relay.getSelector(fragment, reference)).data,
  };
}

/** Loads pages until there is no next, and returns the list that Relay has merged. */
async function loadAll(client, fragment, reference, field, variables) {
  const list = () => client.read(fragment, reference)[field];
  while (list().pageInfo.hasNextPage) {
    await client.fetch(fragment.metadata.refetch.operation, { ...variables, first: 20, after: list().pageInfo.endCursor });
  }
  return list().edges.map(({ node: { key, name } }) => ({ key, name }));
}

let artifact, providers, gateway;
before(async () => {
  artifact = await compile("relay");
  providers = await startGateway("simulate");
  gateway = await startGateway("--reason-url", providers.url, "--turnzero-url", providers.url);
});
after(() => Promise.all([gateway?.stop(), providers?.stop()]));

test("Relay refetches an object by its key, into the same record", async () => {
  const client = createClient(gateway);
  const { organization } = await client.fetch(await artifact("operationsOverviewQuery"), { orderBy: "NAME" });
  const fragment = await artifact("operations_service");
  const service = client.read(fragment, organization.service);
  assert.deepEqual(service, { name: "Linear", status: "CONNECTED", key: "service:linear" });

  const { operation, identifierInfo } = fragment.metadata.refetch;
  const { node } = await client.fetch(operation, { [identifierInfo.identifierQueryVariableName]: service[identifierInfo.identifierField] });

  assert.match(client.sent.at(-1).query, /node\(key: \$key\)/);
  assert.equal(node.__id, organization.service.__id);
  assert.deepEqual(client.read(fragment, node), service);
});

test("Relay pages through connections in an order, and through services beneath a node", async () => {
  const client = createClient(gateway);
  const { data: unpaged } = await client.post({ query: "{ connections(orderBy: STATUS) { nodes { key name } } organization { key services { nodes { key name } } } }" });
  const overview = await client.fetch(await artifact("operationsOverviewQuery"), { orderBy: "STATUS" });

  const connections = await loadAll(client, await artifact("operations_connections"), overview, "connections", { orderBy: "STATUS" });
  const services = await loadAll(client, await artifact("operations_services"), overview.organization, "services", { key: unpaged.organization.key });

  assert.deepEqual(connections, unpaged.connections.nodes);
  assert.deepEqual(services, unpaged.organization.services.nodes);
  assert.equal(client.sent.length, 1 + 5 + 2);
});

test("Relay runs a persisted query on a gateway that allows only its manifest", async (t) => {
  const stored = await compile("relay-persisted", { persistConfig: { file: "documents.json" } });
  const manifest = fileURLToPath(new URL("dist/relay-persisted/documents.json", import.meta.url));
  const closed = await startGateway("--reason-url", providers.url, "--turnzero-url", providers.url, "--documents", manifest, "--only-documents");
  t.after(closed.stop);
  const client = createClient(closed);

  const { organization } = await client.fetch(await stored("operationsOverviewQuery"), { orderBy: "NAME" });

  assert.deepEqual(Object.keys(client.sent[0]), ["doc_id", "variables"]);
  assert.equal(client.read(await stored("operations_service"), organization.service).name, "Linear");
  const { errors } = await client.post({ query: "{ organization { name } }" });
  assert.equal(errors[0].extensions.code, "OPERATION_NOT_ALLOWED");
});

test("Relay compiles @defer, and reads the fragment from a non-incremental response", async () => {
  const client = createClient(gateway);
  const { organization } = await client.fetch(await artifact("operationsDeferringQuery"), {});
  assert.match(client.sent[0].query, /@defer/);
  assert.equal(client.read(await artifact("operations_reasons"), organization).reasons.length, 10);
});
