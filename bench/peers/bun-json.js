// The least that Bun can do with a catalog: bun bun-json.js PORT PROVIDER_URL
// Each request fetches the caller's catalog and decodes it with response.json(). Nothing is validated, indexed or retained.
const [port, provider] = process.argv.slice(2);

async function POST(request) {
  const init = { headers: { authorization: request.headers.get("authorization") } };
  const { org_id } = await (await fetch(`${provider}/v3/self`, init)).json();
  const { services } = await (await fetch(`${provider}/v3/organizations/${org_id}/connections`, init)).json();
  return Response.json({ totalCount: services.length });
}

Bun.serve({ hostname: "127.0.0.1", port: Number(port), development: false, routes: { "/graphql": { POST } } });
