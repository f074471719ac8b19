// What the scripts in assets/third_party put on window. React's own types declare React.
declare const ReactDOM: typeof import("react-dom");
declare const GraphiQL: typeof import("graphiql").GraphiQL & {
  GraphQL: typeof import("graphql");
  React: typeof import("@graphiql/react");
};
declare const graphqlWs: typeof import("graphql-ws");
declare var __webpack_nonce__: string | undefined;
