import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { binary } from "./gateway.js";

/** The output of `gateway schema`. */
export async function printSchema(...args) {
  const { stdout } = await promisify(execFile)(binary, ["schema", ...args], { env: {} });
  return stdout;
}
