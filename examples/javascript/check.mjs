// Replays chart vectors on the port: node check.mjs FILE...

import { readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";

import * as call from "./call.mjs";
import * as cancel from "./cancel.mjs";

const MACHINES = { call, cancel };

function firstDifference({ machine, steps }) {
  if (!Object.hasOwn(MACHINES, machine)) return `this port has no machine ${machine}`;
  let state = MACHINES[machine].initial;
  for (const [index, { event, expect }] of steps.entries()) {
    let effects;
    [state, effects] = MACHINES[machine].step(state, event);
    if (!isDeepStrictEqual({ state, effects }, expect)) {
      return JSON.stringify({ step: index + 1, event, expected: expect, got: { state, effects } });
    }
  }
  return null;
}

let cases = 0;
let matched = 0;
for (const file of process.argv.slice(2)) {
  for (const [index, line] of readFileSync(file, "utf8").split("\n").entries()) {
    if (!line.trim()) continue;
    const difference = firstDifference(JSON.parse(line));
    cases += 1;
    if (difference) console.log(`${file}:${index + 1}: ${difference}`);
    else matched += 1;
  }
}
console.log(`${matched} of ${cases} cases match`);
process.exitCode = cases > 0 && matched === cases ? 0 : 1;
