version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - modernize
    - nilerr
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # Each rule lists the packages of this module that a layer may import. docs/architecture.md has the layers.
    depguard:
      rules:
        product:
          files: ["!$test", "!${config-path}/bench/**", "!${config-path}/internal/testutil/**"]
          deny: [{ pkg: switchboard/internal/testutil, desc: only tests and benchmarks may import it }]
        monitor:
          files: ["!$test", "${config-path}/monitor/**"]
          allow: [switchboard/recorder, switchboard/resolvers, switchboard/cache, switchboard/graph, switchboard/internal/provider, switchboard/internal/wait, switchboard/server/clients]
          <<: &layer { list-mode: lax, deny: [{ pkg: switchboard, desc: "imports point down the layers only" }] }
        commands:
          files: ["!$test", "${config-path}/cmd/gateway/*/**"]
          allow: [switchboard/graph, switchboard/internal]
          <<: *layer
        recorder:
          files: ["!$test", "${config-path}/recorder/**"]
          allow: [switchboard/resolvers, switchboard/history, switchboard/graph, switchboard/internal]
          <<: *layer
        transports:
          files: ["!$test", "${config-path}/server/*.go", "${config-path}/server/connlimit/**", "${config-path}/server/playground/**"]
          allow: [switchboard/server/connlimit, switchboard/server/mcp, switchboard/server/playground, switchboard/server/pipeline, switchboard/server/clients, switchboard/engine, switchboard/graph, switchboard/inflight, switchboard/internal/bufferpool, switchboard/internal/coalesce, switchboard/internal/provider]
          <<: *layer
        mcp:
          files: ["!$test", "${config-path}/server/mcp/**"]
          allow: [switchboard/server/pipeline, switchboard/server/clients, switchboard/engine, switchboard/graph, switchboard/cache$, switchboard/internal]
          <<: *layer
        pipeline:
          files: ["!$test", "${config-path}/server/pipeline/**"]
          allow: [switchboard/server/clients, switchboard/server/documents, switchboard/engine, switchboard/resolvers, switchboard/graph, switchboard/cache, switchboard/inflight, switchboard/telemetry, switchboard/internal]
          <<: *layer
        access:
          files: ["!$test", "${config-path}/server/clients/**", "${config-path}/server/documents/**", "${config-path}/server/reload/**"]
          allow: [switchboard/server/documents, switchboard/server/reload, switchboard/history/webhook, switchboard/engine, switchboard/graph, switchboard/internal]
          <<: *layer
        engine:
          files: ["!$test", "${config-path}/engine/**"]
          allow: [switchboard/graph]
          <<: *layer
        resolvers:
          files: ["!$test", "${config-path}/resolvers/**"]
          allow: [switchboard/resolvers/internal, switchboard/graph, switchboard/cache, switchboard/history$, switchboard/upstream, switchboard/internal/provider, switchboard/internal/bom, switchboard/internal/memcache]
          <<: *layer
        catalog:
          files: ["!$test", "${config-path}/resolvers/internal/catalog/**"]
          allow: [switchboard/graph, switchboard/upstream, switchboard/internal/provider, switchboard/internal/bom]
          <<: *layer
        history:
          files: ["!$test", "${config-path}/history/*.go"]
          allow: [switchboard/graph, switchboard/internal/memcache, switchboard/internal/times, switchboard/internal/wait]
          <<: *layer
        webhook:
          files: ["!$test", "${config-path}/history/webhook/**"]
          allow: [switchboard/history$, switchboard/graph, switchboard/upstream$, switchboard/internal/times, switchboard/internal/wait]
          <<: *layer
        responses:
          files: ["!$test", "${config-path}/internal/graphqlresponse/**"]
          allow: [switchboard/graph, switchboard/internal/wait]
          <<: *layer
        registry:
          files: ["!$test", "${config-path}/internal/provider/**"]
          allow: [switchboard/graph, switchboard/upstream]
          <<: *layer
        graph:
          files: ["!$test", "${config-path}/graph/**"]
          allow: [switchboard/graph]
          <<: *layer
        cache:
          files: ["!$test", "${config-path}/cache/**"]
          allow: [switchboard/cache/internal, switchboard/upstream$, switchboard/upstream/apierror, switchboard/upstream/ratelimit, switchboard/upstream/strictjson, switchboard/inflight, switchboard/telemetry, switchboard/internal/memcache, switchboard/internal/redisconn, switchboard/internal/times, switchboard/internal/wait]
          <<: *layer
        upstream:
          files: ["!$test", "${config-path}/upstream/**"]
          allow: [switchboard/upstream, switchboard/telemetry, switchboard/internal/bom, switchboard/internal/times, switchboard/internal/wait]
          <<: *layer
        ratelimit:
          files: ["!$test", "${config-path}/upstream/ratelimit/**", "${config-path}/upstream/strictjson/**", "${config-path}/upstream/apierror/**"]
          allow: [switchboard/upstream/apierror, switchboard/internal/times, switchboard/internal/wait]
          <<: *layer
        base:
          files: ["!$test", "${config-path}/inflight/**", "${config-path}/telemetry/**", "${config-path}/internal/bom/**", "${config-path}/internal/bufferpool/**", "${config-path}/internal/coalesce/**", "${config-path}/internal/memcache/**", "${config-path}/internal/redisconn/**", "${config-path}/internal/times/**", "${config-path}/internal/wait/**"]
          allow: [switchboard/telemetry, switchboard/internal/wait]
          <<: *layer
  exclusions:
    presets:
      - std-error-handling
    paths:
      - node_modules
formatters:
  enable:
    - gofmt
