// The deferSpec=20220824 format, against the release of graphql-js that defines it.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { buildSchema, experimentalExecuteIncrementally, parse } from "graphql-17-alpha2";
import { startGateway } from "./support/gateway.js";
import { printSchema } from "./support/schema.js";

const schema = buildSchema(await printSchema());
const gateway = await startGateway("--demo");
after(gateway.stop);

const postQuery = (query, accept) => fetch(gateway.endpoint, { method: "POST", headers: { "content-type": "application/json", accept }, body: JSON.stringify({ query }) });

/** Returns the initial data and the sorted incremental entries, since their order and their division into parts depend on timing. */
function normalizeParts([initial, ...subsequent]) {
  const entries = subsequent.flatMap((part) => part.incremental ?? []).map(({ path, label, data, errors }) => JSON.stringify({ path, label, data, errors }));
  return { data: JSON.stringify(initial.data), errors: initial.errors, entries: entries.sort() };
}

async function getGatewayParts(query) {
  const body = await (await postQuery(query, "multipart/mixed;deferSpec=20220824,application/json")).text();
  return body.split("\r\n").filter((line) => line.startsWith("{")).map((line) => JSON.parse(line));
}

/** Executes query in graphql-js, with resolvers that read the gateway's JSON response to the same query. */
async function getReferenceParts(query) {
  const { data, errors } = await (await postQuery(query, "application/json")).json();
  assert.ifError(errors);
  const fieldResolver = (source, _args, _context, info) => source[info.path.key];
  const result = await experimentalExecuteIncrementally({ schema, document: parse(query), rootValue: data, fieldResolver });
  return result.initialResult ? [result.initialResult, ...(await Array.fromAsync(result.subsequentResults))] : [result];
}

const queries = {
  "a fragment whose fields are all in the initial part": '{ organization { name ... @defer(label: "title") { name } ... @defer(label: "list") { reasons { name } } } }',
  "a fragment that overlaps beneath a field": '{ organization { reasons { id } } ... @defer(label: "root") { organization { name reasons { id name } } } }',
  "fragments that overlap each other": '{ organization { ... @defer(label: "a") { reasons { id name } } ... @defer { slug reasons { name } } } }',
  "nested fragments": '{ organization { ... @defer(label: "outer") { ... @defer(label: "inner") { name reasons { id ... @defer(label: "item") { id name } } } } } }',
  "one named fragment, spread three times": '{ organization { ...F ...F @defer(label: "a") ...F @defer(label: "b") } } fragment F on Organization { id name }',
  "fragments on the types of an interface": `{ connections(first: 100) { nodes {
    __typename ... on TurnZeroConnection @defer(label: "turnZero") { key clientId } ... @defer(label: "any") { key name }
  } } }`,
  "a fragment whose fields are all skipped": '{ organization { id ... @defer(label: "empty") { name @skip(if: true) } } }',
  "disabled and skipped fragments": '{ organization { id ... @defer(label: "a", if: false) { name } ... @defer(label: "b") @skip(if: true) { slug } } }',
  "a fragment beneath null": '{ node(key: "service:no-such-service") { ... @defer(label: "a") { key } } }',
};

for (const [name, query] of Object.entries(queries)) {
  test(`${name}: the parts equal those of graphql-js 17.0.0-alpha.2, cold and warm`, async () => {
    await postQuery("mutation { refresh { __typename } }", "application/json");
    const cold = normalizeParts(await getGatewayParts(query));
    const expected = normalizeParts(await getReferenceParts(query));
    assert.deepEqual(cold, expected);
    assert.deepEqual(normalizeParts(await getGatewayParts(query)), expected);
  });
}
