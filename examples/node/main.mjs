// printf '189.5 100\n189.75 50\n' | node main.mjs HOST:PORT KEY_FILE [CURVE_FILE]
// Publishes each line's price and size as a trade, then reads the trades back.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { Feed, subscribe } from "./tickplant.mjs";

const [address, keyFile, curveFile] = process.argv.slice(2);
const options = { keyFile, curve: curveFile && JSON.parse(readFileSync(curveFile)) };

const feed = await Feed.open(address, "node-example", options);
let published = 0;
for await (const line of createInterface({ input: process.stdin })) {
  await feed.publish("trade", ["NODE", ...line.split(" ").map(Number)]);
  published += 1;
}
await feed.close();

let [rows, volume] = [0, 0];
for await (const { columns } of subscribe(address, { tables: ["trade"], syms: ["NODE"], ...options })) {
  if (!columns) continue;
  rows += columns.size.length;
  volume += columns.size.reduce((sum, size) => sum + size, 0);
  if (rows >= published) {
    console.log(`${rows} trades, volume ${volume}, the last at ${columns.time.at(-1)}`);
    break;
  }
}
