// The credential inputs in the page header. Each input's name is its HTTP header. The values are stored nowhere else.

const fields = [.../** @type {NodeListOf<HTMLInputElement>} */ (document.querySelectorAll(".page-header input"))];
const errorLine = /** @type {HTMLElement} */ (document.getElementById("credential-error"));

/** @param {HTMLInputElement} field */
const getLabel = (field) => field.closest("label")?.querySelector(".name")?.textContent;

const invisible = /\p{Cf}/gu;
const quotes = /["'`‘’“”]/g;
// Text that is often pasted before a credential: curl's -H, a header or variable name, and the scheme.
const prefixPattern = /^(?:(?:-H|--header|export)\s+)?(?:(?<name>[\w-]*authorization|key)\s*:\s*|\w+_(?:key|token)=)?(?:bearer(?:\s+|$))?/i;

/**
 * Extracts the credential from the input's value. An error never quotes the credential.
 * @param {HTMLInputElement} field
 * @returns {{ credential?: string, error?: string }}
 */
function parseField(field) {
  const pasted = field.value.replace(invisible, "").replace(quotes, "").trim();
  const credential = pasted.replace(prefixPattern, "").replace(/\s*[\\,;]$/, "");
  // "Authorization" is valid in any field, since each provider's documentation uses that name.
  const header = prefixPattern.exec(pasted)?.groups?.name?.toLowerCase() ?? "";
  if (header.endsWith("-authorization") && header !== field.name.toLowerCase()) {
    return { error: `The field “${getLabel(field)}” contains a header other than ${field.name}.` };
  }
  const invalidCharacter = /[^!-~]/u.exec(credential)?.[0];
  if (invalidCharacter) {
    const description = /\s/.test(invalidCharacter) ? "a space" : `the character “${invalidCharacter}”`;
    return { error: `The field “${getLabel(field)}” has ${description}, which no credential has. Paste it again.` };
  }
  return { credential };
}

/** Returns the headers to send. It throws if a field contains something other than a credential. */
export function getCredentialHeaders() {
  /** @type {Record<string, string>} */
  const headers = {};
  for (const field of fields) {
    const { credential, error } = parseField(field);
    if (error) throw new Error(error);
    if (credential) headers[field.name] = `Bearer ${credential}`;
  }
  return headers;
}

/**
 * @param {() => void} listener
 * @returns {() => void} removes the listener
 */
export function onCredentialChange(listener) {
  for (const field of fields) field.addEventListener("input", listener);
  return () => fields.forEach((field) => field.removeEventListener("input", listener));
}

onCredentialChange(() => {
  const errors = fields.map((field) => parseField(field).error);
  fields.forEach((field, i) => field.setAttribute("aria-invalid", String(Boolean(errors[i]))));
  errorLine.textContent = errors.filter(Boolean).join(" ");
});
