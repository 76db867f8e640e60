// An agent with no SDK: it pulls from its lane, and publishes one result record for each delivery.
import { setTimeout as sleep } from "node:timers/promises";
import { jetstream } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const { env } = process;
const { AGENTROLLOUT_STREAM: stream, AGENTROLLOUT_CONSUMER: consumer } = env;
const domain = env.AGENTROLLOUT_JETSTREAM_DOMAIN;
// A shadow or a control works on copies of real tasks, and must change nothing real.
const isolated = !["stable", "canary"].includes(env.AGENTROLLOUT_TRACK);
// Rules and judges read these. They hold customers' data, so they are sent only when asked for.
const details = (env.AGENTROLLOUT_RECORD_DETAILS ?? "").split(",");
const stopping = new AbortController();
process.on("SIGTERM", () => stopping.abort());

// Your agent goes here. Give `signal` to every call, and skip every write when `isolated`.
async function handle(ticket, signal) {
  await sleep(200, null, { signal }); // stands for the call to a model
  const urgent = new RegExp(env.URGENT_PATTERN, "i").test(ticket.text ?? "");
  return { outcome: urgent ? "escalated" : "completed", output: { urgent } };
}

async function work(message) {
  const began = performance.now();
  const keepAlive = setInterval(() => nats.isClosed() || message.working(), 1000);
  const timeout = AbortSignal.timeout(Math.ceil(1000 * env.AGENTROLLOUT_TIMEOUT_SECONDS));
  const signal = isolated ? AbortSignal.any([timeout, stopping.signal]) : timeout;
  const id = message.headers?.get("Agentrollout-Task-Id") || `${stream}:${message.seq}`;
  let input = message.string();
  let result;
  try {
    input = message.json();
    result = await handle(message.json(), signal);
  } catch (error) {
    // An isolated pod has one second to stop, so it hands its tasks back unreported.
    if (isolated && stopping.signal.aborted) return message.nak();
    console.error(`Task ${id} errored: ${error.name}`); // the message may quote the task
    result = { outcome: "errored" };
  } finally {
    clearInterval(keepAlive);
  }
  const record = {
    ...result,
    task_id: id,
    input,
    duration_ms: performance.now() - began,
    delivery: message.info.deliveryCount,
    moved: message.headers?.has("Agentrollout-Moved") ?? false,
  };
  const optional = ["context", "input", "calls"];
  for (const name of optional) if (!details.includes(name)) delete record[name];
  // NATS refuses a record past 64 KiB, and the task's outcome would go with it.
  for (const name of optional) {
    if (Buffer.byteLength(JSON.stringify(record)) > 64 * 1024) delete record[name];
  }
  nats.publish(env.AGENTROLLOUT_RESULTS_SUBJECT, JSON.stringify(record));
  if (result.outcome === "errored" && !isolated) message.nak(1000);
  else message.ack();
}

// One task at a time, so that none waits in this pod while another pod is free.
async function pull() {
  let lane;
  while (!stopping.signal.aborted && !nats.isClosed()) {
    try {
      lane ??= await jetstream(nats, { domain }).consumers.get(stream, consumer);
      const message = await lane.next({ expires: 1000 });
      if (message) await work(message);
    } catch (error) {
      console.error(`Waiting for the lane: ${error.message}`);
      await sleep(1000);
    }
  }
}

const nats = await connect({
  servers: env.NATS_URL,
  inboxPrefix: `_INBOX.${stream}.${consumer}`,
  waitOnFirstConnect: true,
  maxReconnectAttempts: -1,
});
await Promise.all(Array.from({ length: Number(env.CONCURRENCY ?? 1) }, pull));
await nats.drain();
