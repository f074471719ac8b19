import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { composeServices } from "@apollo/composition";
import { ApolloGateway, IntrospectAndCompose, RemoteGraphQLDataSource } from "@apollo/gateway";
import { ApolloServer } from "@apollo/server";
import { startStandaloneServer } from "@apollo/server/standalone";
import { buildSubgraphSchema } from "@apollo/subgraph";
import { parse } from "graphql";
import { simulated, startGateway } from "./support/gateway.js";
import { printSchema } from "./support/schema.js";

// Another team's subgraph. It adds a field to Reason, refers to each kind of entity, and has a PageInfo of its own.
const typeDefs = parse(`
  extend schema @link(url: "https://specs.apollo.dev/federation/v2.4", import: ["@key", "@external", "@requires", "@shareable"])

  type Query { incident(reasonIds: [ID!]!, signIn: ID): Incident }
  type Incident {
    reasons: [Reason]!
    organization: Organization
    service: Service
    connection: ServiceConnection
    signIn: TurnZeroConnection
    pageInfo: PageInfo
  }
  type Reason @key(fields: "id") {
    id: ID!
    name: String! @external
    runbook: String! @requires(fields: "name")
  }
  type Organization @key(fields: "id", resolvable: false) { id: ID! }
  type Service @key(fields: "id", resolvable: false) { id: ID! }
  type ServiceConnection @key(fields: "key", resolvable: false) { key: ID! }
  type TurnZeroConnection @key(fields: "key", resolvable: false) { key: ID! }
  type PageInfo @shareable { hasNextPage: Boolean! hasPreviousPage: Boolean! startCursor: String endCursor: String }
`);
const resolvers = {
  Query: {
    incident: (_, { reasonIds, signIn }) => ({
      reasons: reasonIds.map((id) => ({ id })),
      organization: { id: "org_7d3f9a1c52e8" },
      service: { id: "linear" },
      connection: { key: "reason:linear:linear-c1" },
      signIn: signIn && { key: signIn },
    }),
  },
  Reason: { runbook: ({ id, name }) => `${name} at ${id}` },
};

// As in docs/frontends.md.
class ForwardCredentials extends RemoteGraphQLDataSource {
  willSendRequest({ request, context }) {
    for (const name of ["authorization", "x-turnzero-authorization"]) {
      if (context.headers?.[name]) request.http.headers.set(name, context.headers[name]);
    }
  }
}

process.env.APOLLO_TELEMETRY_DISABLED = "true";
const running = [];
let gateway, supergraph;

async function listen(options) {
  const server = new ApolloServer({ ...options, includeStacktraceInErrorResponses: false });
  const { url } = await startStandaloneServer(server, { listen: { host: "127.0.0.1", port: 0 }, context: async ({ req }) => ({ headers: req.headers }) });
  running.push(server);
  return url;
}

before(async () => {
  const providers = await startGateway("simulate");
  running.push(providers);
  running.push((gateway = await startGateway("--reason-url", providers.url, "--turnzero-url", providers.url)));
  const subgraphs = [
    { name: "switchboard", url: gateway.endpoint },
    { name: "incidents", url: await listen({ schema: buildSubgraphSchema([{ typeDefs, resolvers }]) }) },
  ];
  supergraph = await listen({
    gateway: new ApolloGateway({
      supergraphSdl: new IntrospectAndCompose({ subgraphs }),
      buildService: ({ name, url }) => (name === "switchboard" ? new ForwardCredentials({ url }) : new RemoteGraphQLDataSource({ url })),
    }),
  });
});
after(() => Promise.all(running.map((server) => server.stop())));

const credentials = { authorization: `Bearer ${simulated.reasonKey}`, "x-turnzero-authorization": `Bearer ${simulated.turnZeroToken}` };

async function postQuery(url, headers, query, variables) {
  const response = await fetch(url, { method: "POST", headers: { "content-type": "application/json", ...headers }, body: JSON.stringify({ query, variables }) });
  return response.json();
}

test("`gateway schema --federation` composes with the other subgraph", async () => {
  const { errors, supergraphSdl } = composeServices([
    { name: "switchboard", typeDefs: parse(await printSchema("--federation")) },
    { name: "incidents", typeDefs },
  ]);
  assert.equal(errors, undefined);
  assert.match(supergraphSdl, /runbook: String!/);
});

test("the other subgraph adds a field to the gateway's Reasons", async () => {
  const { data, errors } = await postQuery(supergraph, credentials, "{ organization { reasons { id name runbook } } }");
  assert.equal(errors, undefined);
  assert.equal(data.organization.reasons.length, 10);
  for (const { id, name, runbook } of data.organization.reasons) assert.equal(runbook, `${name} at ${id}`);
});

test("the gateway resolves each entity that the other subgraph refers to, as the caller sees it", async () => {
  const reasonFields = 'id name pluginSettings(slug: "linear") { mode allowance }';
  const { data: direct } = await postQuery(gateway.endpoint, credentials, `{
    turnZero { connections { key clientId } }
    organization { name reasons { ${reasonFields} } service(id: "linear") { name connections { accountName } } }
  }`);
  const { name, reasons, service } = direct.organization;
  const [signIn] = direct.turnZero.connections;
  const query = `query($reasonIds: [ID!]!, $signIn: ID) { incident(reasonIds: $reasonIds, signIn: $signIn) {
    reasons { ${reasonFields} } organization { name } service { name } connection { accountName } signIn { key clientId }
  } }`;
  const variables = { reasonIds: reasons.map(({ id }) => id), signIn: signIn.key };

  assert.deepEqual(await postQuery(supergraph, credentials, query, variables), {
    data: { incident: { reasons, organization: { name }, service: { name: service.name }, connection: service.connections[1], signIn } },
  });

  const other = await postQuery(supergraph, { authorization: "Bearer reason_sim_other" }, query, { ...variables, signIn: null });
  assert.notEqual(other.data.incident.connection.accountName, service.connections[1].accountName);

  const anonymous = await postQuery(supergraph, {}, query, variables);
  assert.deepEqual([...new Set(anonymous.errors.map((error) => error.extensions.code))], ["UNAUTHENTICATED"]);
  assert.deepEqual([anonymous.data.incident.connection, anonymous.data.incident.reasons[0]], [null, null]);
});
