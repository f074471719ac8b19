// The cases have no expected outcome: graphql-js supplies it.

const syntax = [
  "{", "{}", "{ a: }", "{ __typename }}", "{ __typename, , }", "\uFEFF{ __typename }", "{ __typename } # end", "{ __typename # é\r }",
  "query { __typename }", "query Q() { __typename }", "query query { __typename }", "query on { on: __typename }", "Query { __typename }",
  "{ __typename() }", "{ organization {} }", "{ ... }", "{ .. F }", "{ ... on { __typename } }", '{ ... "on" Query { __typename } }',
  "{ ...on } fragment on on Query { __typename }", "{ ...F } fragment F { __typename }", "{ é: __typename }", "{ 1a: __typename }",
  "{ __typename @ }", "{ __typename @skip }", "{ __typename \0 }", "{ __typename ? }", "{ __typename } ?", "{ __typename } \"",
  '"Described." query { __typename }', '"Described." { __typename }', 'query("Described." $v: Boolean = true) { __typename @skip(if: $v) }',
  "query($v: Boolean = $w) { __typename @skip(if: $v) }", "query($v: [Int) { __typename }", "query($v: Int!!) { __typename }", "query(v: Int) { __typename }",
  '{ connections(first: 1after: "") { totalCount } }', '{ connections(after: ""first: 1) { totalCount } }',
];

const structure = [
  "fragment F on Query { __typename }", "{ __typename } { __typename }", "query A { __typename } query A { __typename }", "query A { __typename } { __typename }",
  "query A { __typename } query B { __typename }", "{ nothing }", "{ organization }", "{ __typename { a } }", "{ organization { id { a } } }",
  "{ connections { nodes { clientId } } }", "{ organization { __schema { description } } }", '{ organization { __type(name: "Query") { name } } }',
  '{ __type(name: "Query") { fields(includeDeprecated: null) { name } } }', 'query($v: Boolean) { __type(name: "Query") { fields(includeDeprecated: $v) { name } } }',
  "{ __type { name } }", "{ __schema }", "{ __x: __typename }", "{ organization { service { id } } }", "{ organization(nothing: 1) { id } }",
  "{ connections(first: 1, first: 1) { totalCount } }", '{ connections(filter: {search: "a", search: "a"}) { totalCount } }',
  "mutation { __typename }", "mutation { __schema { description } }", "mutation { refresh { query { __schema { description } } } }", "mutation { organization { id } }",
  "{ __schema { types { fields { type { fields { name } } } } } }", "{ __schema { types { fields { type { fields { type { fields { name } } } } } } } }",
  "subscription { connectionUpdates { __typename } }", "subscription { __typename }", "subscription { connectionUpdates { __typename } __typename }",
  "subscription { a: connectionUpdates { __typename } b: connectionUpdates { __typename } }",
  "subscription { connectionUpdates @skip(if: true) { __typename } }",
  "subscription { connectionUpdates { __typename } ...F } fragment F on Subscription { connectionUpdates { sources { state } } }",
];

const emptySelections = [
  "{ , }", "{ # none\n}", "query Q {}", "mutation {}", "subscription {}", "subscription { ... {} }", "subscription { connectionUpdates {} ... {} }", "{} {}", "{ {} }", "{}}",
  "{ ... {} }", "{ ... on Query {} }", "{ ... on Service {} }", "{ ...F } fragment F on Query {}", "{} fragment F on Query {}", "query($v: Int) {}",
  "{ __typename {} }", "{ organization { id {} } }", "{ organization {} {} }", "{ organization {} organization }", "{ nothing {} }", "{ __schema { types {} } }",
  "{ a: organization {} a: turnZero {} }", "{ a: organization {} a: __typename }", "{ connections(filter: {}) {} }", "{ _: organization {} ... {} }",
];

const fragments = [
  "{ ...F }", "{ __typename } fragment F on Query { __typename }", "{ __typename } fragment F on Query { ...G } fragment G on Query { ...F }",
  "{ ...F } fragment F on Query { __typename } fragment F on Query { __typename }", "{ ...F } fragment F on Nothing { __typename }",
  "{ ...F } fragment F on String { __typename }", "{ ... on ConnectionFilter { search } }", "{ ... on Service { id } }", "{ ... on Nothing { id } }",
  "{ ...F } fragment F on Query { ...F }", "{ ...F } fragment F on Query { ...F __typename }", "{ ...F } fragment F on Query { ... { ...G } } fragment G on Query { __typename ...F }",
  "{ organization { service(id: 1) { ...F } } } fragment F on Service { connections { service { ...F } } }",
  "{ ...F ...G } fragment F on Query { ...H } fragment G on Query { ...H } fragment H on Query { __typename }",
  "{ turnZero { connections { ... on Connection { ... on ServiceConnection { recordId } } } } }", "{ turnZero { connections { ... on ServiceConnection { id } } } }",
  "{ ...F } fragment F on Query { nothing }", "{ ...F } fragment F on Query { __typename @skip(if: $v) }",
];

const directives = [
  "{ __typename @nothing }", "{ __typename @skip(if: true) @skip(if: true) }", "{ __typename @skip(if: true) @include(if: true) }", "{ __typename @skip(if: true, x: 1) }",
  "query @skip(if: true) { __typename }", "{ __typename @deprecated }", "{ __typename @defer }", '{ ... @defer(label: "a", if: false) { __typename } }',
  "{ ... @defer(label: 1) { __typename } }", "{ ...F } fragment F on Query @include(if: true) { __typename }", "query($v: Boolean! @skip(if: true)) { __typename @skip(if: $v) }",
];

const onEach = (service, turnZero) => `{ connections { nodes { ... on ServiceConnection { ${service} } ... on TurnZeroConnection { ${turnZero} } } } }`;
const twice = (a, b) => `{ connections${a} { totalCount } connections${b} { totalCount } }`;
const merging = [
  "{ a: __typename a: __typename }", "{ organization { a: name a: slug } }", "{ organization { a: name } organization { a: slug } }", "{ organization { name: slug name } }",
  "{ a: organization { __typename } a: turnZero { __typename } }", "{ organization { a: name @skip(if: true) a: slug } }",
  onEach("a: recordId", "a: clientId"), onEach("a: accountId", "a: clientId"), onEach("a: name", "a: id"), onEach("a: capabilities", "a: name"),
  onEach("a: auth { type }", "a: name"), onEach("a: __typename", "a: name"), onEach("a: __typename", "a: expiresAt"), onEach("a: adapter", "a: status"), onEach("a: checkedAt", "a: expiresAt"),
  onEach("a: recordId", "... on Connection { a: id }"), onEach("a: id", "... on Connection { a: id }"),
  onEach("a: auth { b: type }", "... on Connection { ... on ServiceConnection { a: auth { b: authorized } } }"),
  twice("(first: 1)", "(first: 1)"), twice("(first: 1)", "(first: 2)"), twice("(first: 1)", ""), twice("(first: null)", ""),
  twice("(first: 1, after: null)", "(after: null, first: 1)"), twice('(filter: {search: "a", statuses: []})', '(filter: {statuses: [], search: "a"})'),
  twice('(filter: {search: "a"})', '(filter: {search: "b"})'), twice('(filter: {search: "a"})', '(filter: {search: "\\u0061"})'),
  twice("(filter: {statuses: CONNECTED})", "(filter: {statuses: [CONNECTED]})"), twice("(filter: {providers: [REASON, TURNZERO]})", "(filter: {providers: [TURNZERO, REASON]})"),
  "query($a: Int) " + twice("(first: $a)", "(first: $a)"), "query($a: Int, $b: Int) " + twice("(first: $a)", "(first: $b)"),
];

const variableUses = [
  "query($v: Int) { __typename }", "query($v: Int, $v: Int) { connections(first: $v) { totalCount } }", "query($v: Service) { __typename @skip(if: $v) }",
  "query($v: Nothing = 1) { __typename @skip(if: $v) }", "query($v: Service = {}) { __typename @skip(if: $v) }", "query($v: Float) { connections(first: $v) { totalCount } }",
  "query($v: Boolean) { __typename @skip(if: $v) }", "query($v: Boolean = null) { __typename @skip(if: $v) }", "query($v: Boolean! = true) { __typename @skip(if: $v) }",
  "query($v: Boolean!) { __typename @skip(if: $v) }", "query($v: String) { organization(id: $v) { id } }", "query($v: JSON) { connections(filter: $v) { totalCount } }",
  ...["Provider", "Provider!", "[Provider]", "[Provider!]", "[[Provider!]]", "Provider = REASON"].flatMap((type) =>
    ["$v", "[$v]"].map((use) => `query($v: ${type}) { connections(filter: {providers: ${use}}) { totalCount } }`)),
];

// Every kind of value, in a position of every type: as a literal, and as a variable.
const positions = {
  "Boolean!": (value) => `{ __typename @skip(if: ${value}) }`,
  Int: (value) => `{ connections(first: ${value}) { totalCount } }`,
  String: (value) => `{ connections(filter: {search: ${value}}) { totalCount } }`,
  "ID!": (value) => `{ organization { service(id: ${value}) { id } } }`,
  "[Provider!]": (value) => `{ connections(filter: {providers: ${value}}) { totalCount } }`,
  ConnectionFilter: (value) => `{ connections(filter: ${value}) { totalCount } }`,
};
const literals = [
  "null", "true", "TRUE", "0", "-0", "01", "2147483647", "2147483648", "-2147483649", "99999999999999999999", "1.0", "1.", "1e2", "0x1", '"1"', '"REASON"', '"""a\\"""b"""',
  '"\\u{1F600}\\ud83d\\ude00"', '"\\ud83d"', '"\\x"', "'a'", '"\x07"', "REASON", "reason", "[]", "[null]", "[REASON]", "[[REASON]]", "[{}]", "{}", "{search: null}", "{nothing: 1}",
];
const values = [null, true, 0, 1.5, 2147483647, 2147483648, 1e21, "", "1", "REASON", [], [null], ["REASON"], [["REASON"]], {}, { search: 1 }, { search: null }, { nothing: null }];

const shared = "query A($v: Int!) { ...F } query B($v: Int = 1) { ...F } fragment F on Query { connections(first: $v) { totalCount } }";

export const listed = [
  ...[syntax, structure, emptySelections, fragments, directives, merging, variableUses].flat().map((query) => ({ query })),
  ...Object.entries(positions).flatMap(([type, position]) => [
    ...literals.map((literal) => ({ query: position(literal) })),
    ...values.map((v) => ({ query: `query($v: ${type}) ${position("$v")}`, variables: { v } })),
  ]),
  ...["A", "B", "C"].map((operationName) => ({ query: shared, operationName })),
  { query: `query C { ...F } ${shared}`, operationName: "B" },
  { query: "{ __typename }", variables: { undeclared: 1 } },
];

const [ACCEPTED, PARSE, VALIDATION, INPUT] = ["ACCEPTED", "GRAPHQL_PARSE_FAILED", "GRAPHQL_VALIDATION_FAILED", "BAD_USER_INPUT"];

/** docs/reference.md lists these too. */
export const differences = [
  {
    why: "an enum variable may have any letter case, and spaces around it",
    query: `query($v: [Provider!]) ${positions["[Provider!]"]("$v")}`, variables: { v: " turnZero " }, reference: INPUT, actual: ACCEPTED,
  },
  {
    why: "a null variable where null is not allowed rejects the request, not only the field",
    query: `query($v: ID = 1) ${positions["ID!"]("$v")}`, variables: { v: null }, reference: ACCEPTED, actual: INPUT,
  },
  { why: "a type definition is a syntax error", query: "{ __typename } type T { a: Int }", reference: VALIDATION, actual: PARSE },
  { why: "a fragment with variables is a validation error", query: "{ ...F } fragment F($v: Int) on Query { __typename }", reference: PARSE, actual: VALIDATION },
  { why: "an empty document is a validation error", query: "# nothing", reference: PARSE, actual: VALIDATION },
  { why: "a block string merges with an equal string", query: twice('(after: "a")', '(after: """a""")'), reference: VALIDATION, actual: ACCEPTED },
  { why: "a subscription's field may have a condition", query: "subscription { connectionUpdates @skip(if: false) { __typename } }", reference: VALIDATION, actual: ACCEPTED },
  { why: "@defer is ignored in a subscription", query: "subscription { connectionUpdates { ... @defer { __typename } } }", reference: VALIDATION, actual: ACCEPTED },
  { why: "@defer is ignored at a mutation's root", query: "mutation { ... @defer { __typename } }", reference: VALIDATION, actual: ACCEPTED },
  { why: "a label may repeat", query: '{ ... @defer(label: "a") { __typename } ... @defer(label: "a") { __typename } }', reference: VALIDATION, actual: ACCEPTED },
  { why: "a label may be a variable", query: "query($v: String) { ... @defer(label: $v) { __typename } }", reference: VALIDATION, actual: ACCEPTED },
  { why: "a directive cannot be deprecated", query: "{ __schema { directives { isDeprecated } } }", reference: ACCEPTED, actual: VALIDATION },
  { why: "there are limits", query: `{ ${"a".repeat(129)}: __typename }`, reference: ACCEPTED, actual: "TOO_COSTLY" },
];
