schema: [graph/schema.graphql, graph/federation.graphql]
exec: { filename: graph/executor_gen.go, package: graph, worker_limit: 256 }
model: { filename: graph/models_gen.go, package: graph }

omit_complexity: true # The server counts fields itself; gqlgen's walk is exponential in fragments.
omit_getters: true
omit_resolver_fields: true
omit_gqlgen_version_in_file_notice: true
struct_fields_always_pointers: false
skip_mod_tidy: true

directives:
  defer: { skip_runtime: true } # The engine does its work.

models:
  ID: { model: github.com/99designs/gqlgen/graphql.ID }
  Int: { model: github.com/99designs/gqlgen/graphql.Int }
  DateTime: { model: switchboard/graph.DateTime }
  JSON: { model: switchboard/graph.JSON }
  _Any: { model: github.com/99designs/gqlgen/graphql.Map }
  _Service: { model: switchboard/graph.Subgraph }
  ConnectionPage: &page
    fields:
      edges: { resolver: true }
    extraFields:
      Cursors: { type: switchboard/graph.Cursors, overrideTags: 'json:"-"' }
  ServicePage: *page
  PluginSurvey: *page
  PluginSettingsEdge:
    fields:
      node: { type: "*switchboard/graph.PluginSettings" }
  ServiceEdge:
    fields:
      node: { type: "*switchboard/graph.Service" }
  Organization:
    fields:
      name: { resolver: true }
      slug: { resolver: true }
      freshness: { resolver: true }
      services: { resolver: true }
      service: { resolver: true }
      reasons: { resolver: true }
      reason: { resolver: true }
      pluginSettings: { resolver: true }
      pluginSurvey: { resolver: true }
  Reason:
    fields:
      freshness: { resolver: true }
      pluginSettings: { resolver: true }
      health: { resolver: true }
    extraFields:
      FetchedAt: { type: time.Time, overrideTags: 'json:"-"' }
  PluginSettings:
    fields:
      reason: { resolver: true }
      connection: { resolver: true }
      service: { resolver: true }
  PluginProblem:
    fields:
      settings: { type: "*switchboard/graph.PluginSettings" }
  ServiceConnection:
    fields:
      dependents: { resolver: true }
      statusSince: { resolver: true }
      service: { type: "*switchboard/graph.Service" }
  TurnZeroConnection:
    fields:
      statusSince: { resolver: true }
  EventPage:
    fields:
      edges: { resolver: true }
      totalCount: { resolver: true }
    extraFields:
      Count: { type: switchboard/graph.Counter, overrideTags: 'json:"-"' }
  EventEdge:
    fields:
      node: { type: "*switchboard/graph.Event" }
