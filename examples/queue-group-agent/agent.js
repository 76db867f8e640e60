// An agent in a queue group, with its own metrics and its own result documents. It has no SDK, and
// publishes no result record.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { jetstream } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { writeDocument } from "./firestore.js";
import { observe } from "./metrics.js";

const { env } = process;
const { AGENTROLLOUT_STREAM: stream, AGENTROLLOUT_CONSUMER: consumer } = env;
const domain = env.AGENTROLLOUT_JETSTREAM_DOMAIN;
const track = env.AGENTROLLOUT_TRACK;
// A shadow or a control works on copies of real tasks, and must change nothing real.
const isolated = !["stable", "canary"].includes(track);
const results = isolated ? env.AGENTROLLOUT_RESULTS_COLLECTION : env.RESULTS_COLLECTION;

// Your agent goes here. Give `signal` to every call, and skip every write when `isolated`.
async function review(id, contract, signal) {
  await sleep(200, null, { signal }); // stands for the call to a model
  const risky = new RegExp(env.RISK_PATTERN, "i").test(contract.text ?? "");
  if (!isolated) await writeDocument(env.REVIEWS_COLLECTION, id, { risky, by: track }, signal);
  return risky ? "flagged" : "approved";
}

async function work(message) {
  const began = performance.now();
  // The producer's own id, which the manifest names in idFrom, or else the router's.
  const id =
    message.headers?.get("Task-Id") ||
    message.headers?.get("Agentrollout-Task-Id") ||
    `${stream}:${message.seq}`;
  const timeout = AbortSignal.timeout(Math.ceil(1000 * env.AGENTROLLOUT_TIMEOUT_SECONDS));
  let status = "error";
  try {
    status = await review(id, message.json(), timeout);
  } catch (error) {
    console.error(`Task ${id} errored: ${error.name}`); // the message may quote the task
  }
  const elapsedMs = performance.now() - began;
  if (message.info.deliveryCount === 1 && !message.headers?.has("Agentrollout-Moved")) {
    observe(status, elapsedMs / 1000);
  }
  const fields = { contract: id, status, elapsedMs, track };
  await writeDocument(results, randomUUID(), fields, AbortSignal.timeout(30_000));
  if (status === "error" && !isolated) message.nak(1000);
  else message.ack();
}

// The server pushes up to the consumer's max_ack_pending, so that is what bounds the work in hand.
const inHand = new Map();

function start(message) {
  const done = work(message).catch((error) => {
    console.error(`No result was stored: ${error.name}`);
    message.nak(1000);
  });
  inHand.set(message, done.finally(() => inHand.delete(message)));
}

const nats = await connect({
  servers: env.NATS_URL,
  inboxPrefix: `_INBOX.${stream}.${consumer}`,
  waitOnFirstConnect: true,
  maxReconnectAttempts: -1,
});
// This joins the deliver group. If the consumer is not there yet, the pod ends and is restarted.
const lane = await jetstream(nats, { domain }).consumers.getPushConsumer(stream, consumer);
const messages = await lane.consume({ callback: start });
const keepAlive = setInterval(() => inHand.forEach((_, message) => message.working()), 1000);

await Promise.race([new Promise((stop) => process.once("SIGTERM", stop)), nats.closed()]);
await messages.close();
// An isolated pod has one second to stop, so it hands its tasks back unreported.
if (isolated) inHand.forEach((_, message) => message.nak());
else await Promise.all(inHand.values());
clearInterval(keepAlive);
await nats.drain();
process.exit();
