import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtempDisposable, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { binary, simulated, startGateway } from "./support/gateway.js";

const runProgram = promisify(execFile);
const manifest = JSON.parse((await runProgram(binary, ["mcp", "--manifest"], { env: {} })).stdout);
const revisions = { "2025-11-25": "legacy", "2026-07-28": { pin: "2026-07-28" } };

async function connectClient(t, transport, mode) {
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  const errors = [];
  client.onerror = (error) => errors.push(error); // such as a line of standard output that is not a message
  await client.connect(transport);
  t.after(async () => {
    assert.deepEqual(errors, []);
    await client.close();
  });
  return client;
}

const newStdioTransport = (args, env = {}) => new StdioClientTransport({ command: binary, args: ["mcp", ...args], env });

async function callTool(client, name, args = {}, options = {}) {
  const result = await client.callTool({ name, arguments: args }, options);
  assert.ok(!result.isError, JSON.stringify(result));
  return result.content.at(-1).text;
}

/** Removes what differs between two gateways, or two fetches, with the same providers. */
const parseWithoutFetchTimes = (text) => JSON.parse(text, (key, value) => (/fetchedAt|lastObservedAt/i.test(key) ? undefined : value));

/** Calls each tool, twice so that the second result is cached, and compares the results with those of /graphql. */
async function checkTools(client, gateway, headers, toolsWithoutData = []) {
  const queryGraph = async (query, variables) => {
    const response = await fetch(gateway.endpoint, { method: "POST", headers: { "content-type": "application/json", ...headers }, body: JSON.stringify({ query, variables }) });
    return parseWithoutFetchTimes(await response.text());
  };
  const { data } = await queryGraph(`{ _service { sdl } organization { reasons { id name } service(id: "sentry") { connections { key name } } } }`);
  const reason = data.organization.reasons[2];
  const connection = data.organization.service.connections[0];
  const query = "query ($n: Int) { organization { services(first: $n) { nodes { id name } } } }";
  const cases = {
    list_connections: [{ services: ["Sentry"], first: 2 }, { services: ["sentry"], first: 2 }],
    get_connection_dependents: [{ connection: connection.name }, { connection: connection.key }],
    get_reason_health: [{ reasons: [reason.name.toUpperCase()] }, { reasonPage: [{ __typename: "Reason", id: reason.id }] }],
    list_plugin_settings: [{ reasons: [reason.name], first: 5 }, { reasons: [reason.id], first: 5 }],
    list_events: [{ orderBy: "OLDEST_FIRST", first: 1 }, { orderBy: "OLDEST_FIRST", first: 1 }],
    execute_query: [{ query, variables: { n: 3 } }, { n: 3 }],
  };

  const { tools } = await client.listTools();
  assert.deepEqual(tools.map((tool) => tool.name).sort(), [...Object.keys(cases), "get_schema"].sort());
  for (const tool of tools) {
    assert.equal(tool.annotations.readOnlyHint, true);
    for (const [name, schema] of Object.entries(tool.inputSchema.properties)) assert.ok(schema.description, `${tool.name}.${name} has no description`);
  }
  assert.equal(await callTool(client, "get_schema"), data._service.sdl);
  for (const [name, [args, variables]] of Object.entries(cases)) {
    const expected = await queryGraph(manifest[`mcp_${name}`] ?? query, variables);
    assert.equal("errors" in expected, toolsWithoutData.includes(name), JSON.stringify(expected));
    for (const _ of [1, 2]) {
      const result = await client.callTool({ name, arguments: args });
      assert.equal(result.isError ?? false, "errors" in expected, JSON.stringify(result));
      assert.deepEqual(parseWithoutFetchTimes(result.content.at(-1).text), expected);
    }
  }
}

/** Runs a gateway on the simulator, with one account that has history and one gateway key. It also passes provider keys through. */
async function startGatewayWithClient(t) {
  const directory = await mkdtempDisposable(join(tmpdir(), "mcp-"));
  const providers = await startGateway("simulate");
  t.after(providers.stop);
  const [, key, hash] = (await runProgram(binary, ["key"], { env: {} })).stdout.match(/^key: (\S+).*^key_hash: (\S+)/ms);
  const files = {
    reason: simulated.reasonKey,
    turnzero: simulated.turnZeroToken,
    "clients.yaml": JSON.stringify({
      version: 1,
      passthrough: true,
      accounts: { main: { reason: { file: "reason" }, turnzero: { file: "turnzero" }, history: true } },
      clients: [{ name: "assistant", account: "main", key_hash: hash }],
    }),
  };
  for (const [name, text] of Object.entries(files)) await writeFile(join(directory.path, name), text);
  const providerFlags = ["--reason-url", providers.url, "--turnzero-url", providers.url];
  const gateway = await startGateway(...providerFlags, "--clients", join(directory.path, "clients.yaml"), "--database-url", `sqlite:${directory.path}/history.db`);
  t.after(async () => {
    await gateway.stop();
    await directory.remove();
  });
  return { gateway, key, providerFlags };
}

/** Waits until list_events returns a page for which isReady is true, and returns its text. */
async function waitForEvents(client, isReady) {
  for (;;) {
    const text = await callTool(client, "list_events", { orderBy: "OLDEST_FIRST", first: 1 });
    if (isReady(JSON.parse(text).data.events)) return text;
    await setTimeout(200);
  }
}

test("each tool's result equals the graph's", async (t) => {
  const { gateway, key, providerFlags } = await startGatewayWithClient(t);
  const headers = { authorization: `Bearer ${key}` };
  for (const [revision, mode] of Object.entries(revisions)) {
    await t.test(`Streamable HTTP, ${revision}`, async (t) => {
      const client = await connectClient(t, new StreamableHTTPClientTransport(new URL("/mcp", gateway.url), { requestInit: { headers } }), mode);
      await waitForEvents(client, (events) => events.recordedSince);
      await checkTools(client, gateway, headers);
    });
    await t.test(`stdio with --url, ${revision}`, async (t) => {
      await checkTools(await connectClient(t, newStdioTransport(["--url", gateway.url], { SWITCHBOARD_KEY: key }), mode), gateway, headers);
    });
    await t.test(`stdio with provider keys, ${revision}`, async (t) => {
      const transport = newStdioTransport(providerFlags, { REASON_API_KEY: simulated.reasonKey, TURNZERO_TOKEN: simulated.turnZeroToken });
      const providerHeaders = { authorization: `Bearer ${simulated.reasonKey}`, "x-turnzero-authorization": `Bearer ${simulated.turnZeroToken}` };
      await checkTools(await connectClient(t, transport, mode), gateway, providerHeaders, ["list_events"]);
    });
  }
});

test("the demo has events over both transports", async (t) => {
  const gateway = await startGateway("--demo");
  t.after(gateway.stop);
  for (const transport of [newStdioTransport(["--demo"]), new StreamableHTTPClientTransport(new URL("/mcp", gateway.url))]) {
    const client = await connectClient(t, transport, "auto");
    const [event] = JSON.parse(await waitForEvents(client, (events) => events.nodes.length > 0)).data.events.nodes;
    const byName = JSON.parse(await callTool(client, "list_events", { connections: [event.subjectName], orderBy: "OLDEST_FIRST", first: 1 }));
    assert.deepEqual(byName.data.events.nodes, [event]);
  }
});

test("a survey reports its progress", async (t) => {
  const providers = await startGateway("simulate", "--services", "6", "--reasons", "5");
  t.after(providers.stop);
  const transport = newStdioTransport(["--reason-url", providers.url, "--turnzero-url", providers.url, "--timeout", "1s", "--upstream-rate", "10"], {
    REASON_API_KEY: simulated.reasonKey,
  });
  const updates = [];
  const text = await callTool(await connectClient(t, transport, "auto"), "list_plugin_settings", {}, { onprogress: (update) => updates.push(update) });
  assert.equal(JSON.parse(text).data.organization.pluginSurvey.coverage.done, true);
  assert.ok(updates.length > 0 && updates.every((update) => update.total === 30), JSON.stringify(updates));
});

/** The scenarios of @modelcontextprotocol/conformance that cannot apply to this server, by cause. */
const excludedScenarios = {
  "it calls a tool that only the suite's reference server has": [
    "tools-call-simple-text", "tools-call-image", "tools-call-audio", "tools-call-embedded-resource", "tools-call-mixed-content",
    "tools-call-with-logging", "tools-call-error", "tools-call-with-progress", "tools-call-sampling", "tools-call-elicitation",
    "json-schema-2020-12", "elicitation-sep1034-defaults", "elicitation-sep1330-enums", "server-sse-polling",
  ],
  "it needs the optional capability resources": [
    "resources-list", "resources-read-text", "resources-read-binary", "resources-templates-read", "resources-subscribe", "resources-unsubscribe",
  ],
  "it needs the optional capability prompts": [
    "prompts-list", "prompts-get-simple", "prompts-get-with-args", "prompts-get-embedded-resource", "prompts-get-with-image",
  ],
  "it needs the optional capability completions": ["completion-complete"],
};

test("the generic conformance scenarios pass", async (t) => {
  const gateway = await startGateway("--demo");
  t.after(gateway.stop);
  const conformance = fileURLToPath(new URL("node_modules/.bin/conformance", import.meta.url));
  const [serverScenarios] = (await runProgram(conformance, ["list"])).stdout.split("Client scenarios");
  const names = Array.from(serverScenarios.matchAll(/^ {2}- (\S+)/gm), ([, name]) => name);
  assert.ok(names.includes("server-initialize"));
  for (const name of names) {
    const skip = Object.keys(excludedScenarios).find((cause) => excludedScenarios[cause].includes(name));
    await t.test(name, { skip }, async () => {
      const { stdout } = await runProgram(conformance, ["server", "--url", `${gateway.url}/mcp`, "--scenario", name]);
      assert.match(stdout, /Passed: (\d+)\/\1, 0 failed/);
    });
  }
});
