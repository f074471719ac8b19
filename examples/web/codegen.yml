schema: ../../graph/schema.graphql
documents: src/operations.graphql
generates:
  src/generated/operations.ts:
    plugins: [typescript-operations, typed-document-node]
    config:
      scalars: { DateTime: string, JSON: unknown }
      disableDescriptions: true
      useTypeImports: true
      nonOptionalTypename: true
      skipTypeNameForRoot: true
