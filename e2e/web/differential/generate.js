import { doTypesOverlap, getNamedType, getNullableType, isCompositeType, isEnumType, isInputObjectType, isListType, isNonNullType, isRequiredArgument } from "graphql";

const scalars = { Int: [0, 1, 5], Boolean: [true, false], String: ["linear", "", 'é"'], ID: ["linear", 7], DateTime: ["2027-01-08T17:00:00Z", "2027-01-08"] };
const invalidValues = [null, true, 1, 1.5, 3e9, "text", [], [[]], [null], {}, { nothing: 1 }];
const invalidTokens = ["{", "}", "(", ")", "[", "]", ":", "!", "$", "@", "...", "=", "on", "null", "1", '"on"', "fragment", "#"];

/** Generates requests from the schema. Any choice may be invalid, so that about half of the requests have an error. */
export function generator(schema, seed) {
  let state = seed;
  const random = () => {
    state = (state + 0x9e3779b9) | 0; // SplitMix32
    let bits = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
    bits = Math.imul(bits ^ (bits >>> 15), 0x735a2d97);
    return ((bits ^ (bits >>> 15)) >>> 0) / 2 ** 32;
  };
  const chance = (probability) => random() < probability;
  const pick = (list) => list[Math.floor(random() * list.length)];
  const repeatRandomly = (most, make) => Array.from({ length: 1 + Math.floor(random() * most) }, make);

  const types = Object.values(schema.getTypeMap()).filter((type) => !type.name.startsWith("__"));
  const fragments = [];
  const declared = [];
  const variables = {};
  let faultRate = 0;
  const shouldInjectError = (weight = 1) => chance(faultRate * weight);

  function json(type) {
    if (shouldInjectError(10)) return pick(invalidValues);
    if (!isNonNullType(type) && chance(0.1)) return null;
    type = getNullableType(type);
    if (isListType(type)) return chance(0.2) ? json(type.ofType) : repeatRandomly(2, () => json(type.ofType));
    if (isInputObjectType(type)) return Object.fromEntries(pickInputs(Object.values(type.getFields())).map((field) => [field.name, json(field.type)]));
    return isEnumType(type) ? pick(type.getValues()).name : pick(scalars[type.name]);
  }

  function literal(type, constant) {
    if (shouldInjectError()) return pick([...invalidValues.map((value) => JSON.stringify(value).replace('"nothing"', "nothing")), "NOTHING", "$nothing"]);
    if (!constant && chance(0.3)) return variable(type);
    if (!isNonNullType(type) && chance(0.1)) return "null";
    type = getNullableType(type);
    if (isListType(type)) return chance(0.2) ? literal(type.ofType, true) : `[ ${repeatRandomly(2, () => literal(type.ofType, constant)).join(" ")} ]`;
    if (isInputObjectType(type)) return `{ ${pairs(Object.values(type.getFields()), constant)} }`;
    return isEnumType(type) ? pick(type.getValues()).name : JSON.stringify(pick(scalars[type.name]));
  }

  const pickInputs = (inputs) => inputs.filter((input) => (isRequiredArgument(input) ? !shouldInjectError() : chance(0.4)));
  const pairs = (inputs, constant) => pickInputs(inputs).map((input) => `${input.name} : ${literal(input.type, constant)}`).join(" ");

  function variable(type) {
    const name = `v${declared.length}`;
    const hasDefault = chance(0.3);
    const written = shouldInjectError() ? pick([pick(types), `[${type}]`, getNullableType(type)]) : hasDefault ? getNullableType(type) : type;
    declared.push(`$${name} : ${written}${hasDefault ? ` = ${literal(type, true)}` : ""}`);
    const value = json(type);
    // Null instead of a default is an intended difference, which has a case of its own.
    if (!(hasDefault && value === null) && chance(isNonNullType(type) && !hasDefault ? 0.97 : 0.7)) variables[name] = value;
    return `$${name}`;
  }

  function directives() {
    if (shouldInjectError()) return pick(["@nothing", "@deprecated", "@skip"]);
    return chance(0.1) ? `@${pick(["skip", "include"])} ( ${pairs(schema.getDirective("skip").args)} )` : "";
  }

  // The few aliases recur, so that fields merge or conflict.
  function field(parent, depth) {
    const choices = Object.values((shouldInjectError() ? schema.getType("Service") : parent).getFields());
    const composite = choices.filter((choice) => isCompositeType(getNamedType(choice.type)));
    const chosen = pick(composite.length && depth < 3 && chance(0.6) ? composite : choices);
    const type = getNamedType(chosen.type);
    const args = pairs(chosen.args);
    const alias = shouldInjectError(8) ? "a :" : args && !shouldInjectError(20) ? `k${state >>> 0} :` : "";
    const beneath = isCompositeType(type) ? selections(type, depth + 1) : "";
    return `${alias} ${chosen.name} ${args && `( ${args} )`} ${directives()} ${shouldInjectError() ? pick(["", "{ id }"]) : beneath}`;
  }

  function selection(parent, depth) {
    if (depth > 5 || chance(0.1)) return "__typename";
    if (chance(0.7)) return field(parent, depth);
    const fits = (type) => isCompositeType(type) && (doTypesOverlap(schema, parent, type) || shouldInjectError(0.1));
    const on = pick(types.filter(fits));
    if (chance(0.4)) return `... on ${on} ${directives()} ${selections(on, depth + 1)}`;
    // A fragment that is still being generated makes a cycle.
    let fragment = chance(0.5) && pick(fragments.filter((known) => fits(known.on) && (known.text || shouldInjectError(20))));
    if (!fragment) {
      fragments.push((fragment = { name: `F${fragments.length}`, on }));
      fragment.text = `fragment ${fragment.name} on ${on} ${selections(on, depth + 1)}`;
    }
    return `... ${fragment.name} ${directives()}`;
  }

  const selections = (parent, depth) => (chance(0.03) ? "{ }" : `{ ${repeatRandomly(3, () => selection(parent, depth)).join(" ")} }`);

  // Descriptions are omitted, since those of the built-in scalars are an intended difference.
  function introspected(type, lists) {
    const isList = (choice) => isListType(getNullableType(choice.type));
    const choices = Object.values(type.getFields()).filter((choice) => choice.name !== "description" && (lists > 0 || !isCompositeType(getNamedType(choice.type))));
    const fields = repeatRandomly(5, () => {
      const chosen = pick(choices);
      const args = chosen.args.length ? `(includeDeprecated: ${chosen.name.length % 2 === 0})` : "";
      const beneath = getNamedType(chosen.type);
      return `${chosen.name}${args} ${isCompositeType(beneath) ? introspected(beneath, lists - (isList(chosen) ? 1 : 0.5)) : ""}`;
    });
    return `{ ${chance(0.3) ? "__typename" : ""} ${fields.join(" ")} }`;
  }

  return {
    request() {
      faultRate = pick([0, 0.003, 0.01]);
      const kind = chance(0.1) ? "mutation" : "query";
      const body = kind === "query" ? selections(schema.getQueryType(), 0) : `{ ${field(schema.getMutationType(), 0)} }`;
      const head = declared.length ? `( ${declared.join(" ")} )` : "";
      const tokens = [kind, head, body, ...fragments.map((fragment) => fragment.text)].join(" ").split(/ +/);
      if (chance(0.15)) tokens.splice(1 + Math.floor(random() * tokens.length), pick([0, 1]), pick(["", pick(invalidTokens), pick(tokens)]));
      return { query: tokens.join(" "), variables };
    },
    introspection: () => `{ __type(name: "${pick([...types, "Float", "Nothing", "_Entity"])}") ${introspected(schema.getType("__Type"), 2)} }`,
  };
}
