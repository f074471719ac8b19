import assert from "node:assert/strict";
import { test } from "node:test";
import { auditServer } from "graphql-http";
import { startGateway } from "./support/gateway.js";

test("the GraphQL over HTTP audit has no error and no warning", async (t) => {
  const gateway = await startGateway("--demo");
  t.after(gateway.stop);

  const results = await auditServer({ url: gateway.endpoint });
  const filterByStatus = (status) =>
    results.filter((result) => result.status === status).map(({ id, name, reason }) => `${id} ${name}: ${reason}`);

  t.diagnostic(`${filterByStatus("ok").length} of ${results.length} audits are ok`);
  for (const notice of filterByStatus("notice")) t.diagnostic(notice);
  assert.ok(results.length > 0);
  assert.deepEqual([...filterByStatus("error"), ...filterByStatus("warn")], []);
});
