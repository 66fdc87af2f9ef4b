// A Tickplant feed and subscriber for Node.js, following docs/protocol.md. Run `npm install` here first.

import { createHash, createHmac } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { decode, encode } from "@msgpack/msgpack";
import { Dealer } from "zeromq";

const BIG = { useBigInt64: true };
const FINAL_ERRORS = ["NotAuthorised", "DataError", "PositionLost", "Refused"];
const [MOST_UNACKNOWLEDGED, MOST_UNACKNOWLEDGED_BYTES] = [1000, 16 << 20];

const sha256 = (data) => createHash("sha256").update(data).digest();
const hmac = (key, message) => createHmac("sha256", key).update(message).digest();

// Logs in whenever it is challenged, and then sends what `opening` gives.
class Connection {
  // `curve` is what `tickplant keys curve` prints; it is needed between hosts.
  constructor(address, { keyFile, curve }, opening) {
    const token = hmac(Buffer.from(JSON.parse(readFileSync(keyFile)).secret, "hex"), "login");
    Object.assign(this, { address, curve, opening, token, verifier: sha256(token), everHeard: false });
    this.open();
  }

  open() {
    const { server, public: own, secret } = this.curve ?? {};
    const keys = this.curve ? { curveServerKey: server, curvePublicKey: own, curveSecretKey: secret } : {};
    this.socket?.close();
    this.socket = new Dealer({ probeRouter: true, receiveTimeout: 1000, sendHighWaterMark: 0, linger: 0, ...keys });
    this.socket.connect(`tcp://${this.address}`);
    this.silentSeconds = 0;
  }

  send(message) {
    return this.socket.send(message instanceof Uint8Array ? message : encode(message, BIG));
  }

  // The next message that is not about logging in or staying alive.
  async receive() {
    for (;;) {
      const message = await this.receiveAny();
      if (message.op === "challenge") await this.logIn(message);
      else if (message.op === "welcome") await this.send(this.opening());
      else if (message.op !== "error") return message;
      else if (FINAL_ERRORS.includes(message.error)) throw new Error(`${message.error}: ${message.message}`);
      else await sleep(500).then(() => this.open());
    }
  }

  async receiveAny() {
    for (;;) {
      try {
        const [frame] = await this.socket.receive();
        Object.assign(this, { silentSeconds: 0, everHeard: true });
        return decode(frame, BIG);
      } catch (error) {
        if (error.code !== "EAGAIN") throw error;
        if (++this.silentSeconds < 10) await this.send({ op: "ping" });
        else if (this.everHeard) this.open();
        else throw new Error(`no gateway at ${this.address} answers to this key`);
      }
    }
  }

  logIn({ nonce, format }) {
    if (format !== 1) throw new Error(`the gateway speaks format ${format}`);
    const mask = hmac(this.verifier, nonce);
    const key = sha256(this.verifier).toString("hex").slice(0, 16);
    return this.send({ op: "login", key, nonce, proof: this.token.map((byte, n) => byte ^ mask[n]) });
  }

  close() {
    this.socket.close();
  }
}

// Await each call before the next.
export class Feed {
  static async open(address, name, options) {
    const feed = new Feed();
    Object.assign(feed, { kept: [], keptBytes: 0 });
    feed.connection = new Connection(address, options, () => ({ op: "feed", name }));
    while (feed.sequence === undefined) await feed.hear();
    return feed;
  }

  async hear() {
    const { op, sequence, position } = await this.connection.receive();
    if (op !== "ack" && op !== "feeding") return;
    this.sequence ??= Number(sequence);
    this.position = position ?? this.position;
    while (this.kept[0]?.sequence <= sequence) this.keptBytes -= this.kept.shift().frame.length;
    if (op === "feeding") for (const { frame } of this.kept) await this.connection.send(frame);
  }

  async publish(table, data) {
    const sequence = ++this.sequence;
    const frame = encode({ op: "publish", sequence, table, data }, BIG).slice();
    this.kept.push({ sequence, frame });
    this.keptBytes += frame.length;
    await this.connection.send(frame);
    const isFull = () => this.kept.length >= MOST_UNACKNOWLEDGED || this.keptBytes >= MOST_UNACKNOWLEDGED_BYTES;
    while (this.connection.socket.readable || isFull()) await this.hear();
  }

  // Resolves once all is synced to the log.
  async flush() {
    while (this.kept.length) await this.hear();
    return this.position;
  }

  async close() {
    await this.flush();
    this.connection.close();
  }
}

// Yields each event once, in log order.
export async function* subscribe(address, { tables, syms, start = "day", ...options }) {
  const connection = new Connection(address, options, () => ({ op: "subscribe", tables, syms, start }));
  try {
    for (;;) {
      const { op, events = [], position } = await connection.receive();
      if (op !== "subscribed" && op !== "events") continue;
      start = position;
      await connection.send({ op: "next" });
      yield* events;
    }
  } finally {
    connection.close();
  }
}
