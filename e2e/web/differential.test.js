import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { buildSchema, experimentalExecuteIncrementally, getIntrospectionQuery, getOperationAST, getVariableValues, isSpecifiedScalarType, parse, validate } from "graphql";
import { differences, listed } from "./differential/cases.js";
import { generator } from "./differential/generate.js";
import { startGateway } from "./support/gateway.js";

const sdl = (name) => readFileSync(new URL(`../../graph/${name}.graphql`, import.meta.url), "utf8");
const schema = buildSchema(sdl("schema"));
// Intended difference: the gateway accepts federation's fields, although introspection does not list them.
const withFederation = buildSchema(sdl("schema") + sdl("federation"));
const seeds = Number(process.env.SEEDS ?? 1000);

const gateway = await startGateway("--demo");
after(gateway.stop);

// graphql-js accepts any value for a custom scalar, unless it is given coercion functions.
function coerceDateTime(value) {
  if (typeof value !== "string" || Number.isNaN(Date.parse(value))) throw new TypeError("expected a DateTime");
  return value;
}
Object.assign(withFederation.getType("DateTime"), {
  coerceInputValue: coerceDateTime,
  coerceInputLiteral: (node) => coerceDateTime(node.kind === "StringValue" ? node.value : undefined),
});

/** The code with which graphql-js would reject a request, or ACCEPTED. */
function getReferenceOutcome({ query, variables = {}, operationName }) {
  let document;
  try {
    document = parse(query);
  } catch {
    return "GRAPHQL_PARSE_FAILED";
  }
  const operation = getOperationAST(document, operationName);
  if (!operation || validate(withFederation, document).length) return "GRAPHQL_VALIDATION_FAILED";
  return getVariableValues(withFederation, operation.variableDefinitions ?? [], variables).errors ? "BAD_USER_INPUT" : "ACCEPTED";
}

/** The gateway's response, or a subscription's first event. */
async function sendRequest(request) {
  const accept = request.query.startsWith("subscription") ? "text/event-stream" : "application/json";
  const response = await fetch(gateway.endpoint, { method: "POST", headers: { "content-type": "application/json", accept }, body: JSON.stringify(request) });
  if (!response.headers.get("content-type").startsWith("text/event-stream")) return response.json();
  let text = "";
  for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
    const event = /^data: (.+)\n/m.exec((text += chunk));
    if (event) return JSON.parse(event[1]);
  }
}

async function getOutcome(request) {
  const result = await sendRequest(request);
  const codes = result.errors?.map((error) => error.extensions.code) ?? [];
  if (codes.includes("INTERNAL_SERVER_ERROR")) return "INTERNAL_SERVER_ERROR";
  return "data" in result ? "ACCEPTED" : codes[0];
}

async function assertSameOutcomes(t, requests) {
  const counts = {};
  const disagreements = [];
  for (const request of requests) {
    const [reference, actual] = [getReferenceOutcome(request), await getOutcome(request)];
    counts[reference] = (counts[reference] ?? 0) + 1;
    if (actual !== reference) disagreements.push(`graphql-js ${reference}, gateway ${actual}: ${JSON.stringify(request)}`);
  }
  t.diagnostic(JSON.stringify(counts));
  assert.ok(disagreements.length === 0, disagreements.join("\n"));
  for (const count of Object.values(counts)) assert.ok(count >= requests.length / 50, "the requests no longer cover every outcome");
  assert.equal(Object.keys(counts).length, 4);
}

const getReferenceData = (query) => JSON.parse(JSON.stringify(experimentalExecuteIncrementally({ schema, document: parse(query) }).data));

test("listed requests are accepted or rejected as in graphql-js", (t) => assertSameOutcomes(t, listed));

test("generated requests are accepted or rejected as in graphql-js", (t) =>
  assertSameOutcomes(t, Array.from({ length: seeds }, (_, seed) => generator(schema, seed).request())));

test("requests for federation's fields are accepted or rejected as in graphql-js", (t) =>
  assertSameOutcomes(t, [
    { query: "{ _service { sdl } }" },
    { query: "{ _service { sdl }" },
    { query: "{ _entities(representations: []) { key } }" },
    { query: '{ _entities(representations: { __typename: "Service", id: "linear" }) { ... on Node { key } } }' },
    ...[[], [{}], [null], null].map((list) => ({ query: "query($list: [_Any!]!) { _entities(representations: $list) { __typename } }", variables: { list } })),
  ]));

test("each intended difference still exists", async () => {
  for (const { why, reference, actual, ...request } of differences) {
    assert.deepEqual([getReferenceOutcome(request), await getOutcome(request)], [reference, actual], why);
  }
});

test("generated introspection queries get the result of graphql-js, in its order", async () => {
  for (let seed = 0; seed < seeds / 5; seed++) {
    const query = generator(schema, seed).introspection();
    assert.equal(JSON.stringify(await sendRequest({ query })), JSON.stringify({ data: getReferenceData(query) }), query);
  }
});

test("the whole schema is introspected as graphql-js does it", async () => {
  const query = getIntrospectionQuery({ specifiedByUrl: true, directiveIsRepeatable: true, schemaDescription: true, inputValueDeprecation: true, oneOf: true });
  const [actual, reference] = [(await sendRequest({ query })).data.__schema, getReferenceData(query).__schema];
  const findByName = (list, name) => list.find((item) => item.name === name);
  const remove = (list, ...names) => names.forEach((name) => list.splice(list.findIndex((item) => (item.name ?? item) === name), 1));

  // Intended difference: directive deprecation and the experimental fragment variables are omitted.
  remove(findByName(reference.directives, "deprecated").locations, "DIRECTIVE_DEFINITION");
  remove(findByName(reference.types, "__DirectiveLocation").enumValues, "DIRECTIVE_DEFINITION", "FRAGMENT_VARIABLE_DEFINITION");
  remove(findByName(reference.types, "__Directive").fields, "isDeprecated", "deprecationReason");
  remove(findByName(findByName(reference.types, "__Schema").fields, "directives").args, "includeDeprecated");

  // Intended difference: types and directives are sorted by name, and built-in ones are described in other words.
  const byName = (a, b) => (a.name < b.name ? -1 : 1);
  const omitDescriptions = (item) => JSON.parse(JSON.stringify(item, (key, value) => (key === "description" ? undefined : value)));
  const isBuiltIn = (type) => type.name.startsWith("__") || isSpecifiedScalarType(type);
  reference.types.sort(byName);
  reference.directives.sort(byName);
  for (const side of [actual, reference]) {
    side.types = side.types.map((type) => (isBuiltIn(type) ? omitDescriptions(type) : type));
    side.directives = omitDescriptions(side.directives);
  }
  assert.deepEqual(actual, reference);
});
