// GraphQL Code Generator's persisted-documents.json, for an Apollo Client application with local state.
import assert from "node:assert/strict";
import { mkdir, writeFile } from "node:fs/promises";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { preset } from "@graphql-codegen/client-preset";
import { codegen } from "@graphql-codegen/core";
import { buildASTSchema, parse } from "graphql";
import { startGateway } from "./support/gateway.js";
import { printSchema } from "./support/schema.js";

const clientSchema = `
  directive @client on FIELD | FRAGMENT_SPREAD | INLINE_FRAGMENT
  directive @connection(key: String!) on FIELD
  directive @export(as: String!) on FIELD
  directive @nonreactive on FIELD | FRAGMENT_SPREAD
  directive @unmask(mode: String) on FRAGMENT_SPREAD
  type Panel { isOpen: Boolean! }
  extend type Query { panel(name: String): Panel, selectedId: ID! }
  extend type Mutation { togglePanel: Boolean }
  extend type Subscription { panelToggled: Boolean }
  extend type Organization { isPinned: Boolean! }
`;

const fragments = [
  "fragment Title on Organization { name }",
  "fragment Pin on Organization { isPinned @client }",
  "fragment PanelState on Panel { isOpen }",
];

const name = "Example Works";
/** Each operation, with a subset of the data that it must return. The client sends none of those without one. */
const operations = {
  Sidebar: { text: "query Sidebar($name: String) { panel(name: $name) @client { ...PanelState } }" },
  Toggle: { text: "mutation Toggle { togglePanel @client }" },
  Toggled: { text: "subscription Toggled { panelToggled @client }" },
  Plain: { text: "query Plain { organization { ...Title } }", expected: { organization: { name } } },
  Unmasked: { text: 'query Unmasked { organization { ...Title @unmask(mode: "migrate") } }', expected: { organization: { name } } },
  NonReactive: { text: "query NonReactive { organization { id @nonreactive ...Title @nonreactive } }", expected: { organization: { name } } },
  Paged: { text: 'query Paged { connections(first: 1) @connection(key: "all") { pageInfo { hasNextPage } } }', expected: { connections: { pageInfo: { hasNextPage: true } } } },
  Exported: {
    text: 'query Exported($id: ID! = "linear") { selectedId @client @export(as: "id") organization { service(id: $id) { name } } }',
    expected: { organization: { service: { name: "Linear" } } },
  },
  Mixed: { text: "query Mixed($name: String) { panel(name: $name) @client { ...PanelState } organization { name ...Pin } }", expected: { organization: { name } } },
  LocalField: { text: "query LocalField { organization { isPinned @client } }", expected: { organization: {} } },
  LocalInline: { text: "query LocalInline { organization { name ... on Organization { isPinned @client } } }", expected: { organization: { name } } },
};

/** Runs the client preset as the generator's CLI does, and returns the text of persisted-documents.json. */
async function generateManifest() {
  const sources = [...fragments, ...Object.values(operations).map(({ text }) => text)];
  const schema = parse((await printSchema()) + clientSchema);
  const outputs = await preset.buildGeneratesSection({
    baseOutputDir: "gql/",
    schema,
    schemaAst: buildASTSchema(schema),
    documents: sources.map((rawSDL, index) => ({ rawSDL, document: parse(rawSDL), location: `${index}.graphql` })),
    presetConfig: { persistedDocuments: true },
    config: {},
    plugins: [],
    pluginMap: {},
  });
  const contents = await Promise.all(outputs.map(codegen));
  return contents[outputs.findIndex(({ filename }) => filename.endsWith("persisted-documents.json"))];
}

test("the gateway starts on the generator's manifest, and runs its operations by id", async (t) => {
  const manifest = await generateManifest();
  const outputDirectory = new URL("dist/codegen/", import.meta.url);
  const manifestPath = fileURLToPath(new URL("persisted-documents.json", outputDirectory));
  await mkdir(outputDirectory, { recursive: true });
  await writeFile(manifestPath, manifest);
  const gateway = await startGateway("--demo", "--documents", manifestPath, "--only-documents");
  t.after(gateway.stop);

  const entries = Object.entries(JSON.parse(manifest));
  assert.equal(entries.length, Object.keys(operations).length);
  for (const [documentId, text] of entries) {
    const { expected } = operations[/(?:query|mutation|subscription) (\w+)/.exec(text)[1]];
    if (!expected) continue;
    const response = await fetch(gateway.endpoint, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify({ documentId }) });
    const { data, errors } = await response.json();
    assert.equal(errors, undefined, text);
    assert.partialDeepStrictEqual(data, expected, text);
  }
});
