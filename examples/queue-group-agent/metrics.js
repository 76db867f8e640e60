// The agent's own series. Every track but stable puts its name first, as in `canary_reviews_total`.
import { createServer } from "node:http";
import { Counter, Histogram, register } from "prom-client";

const { AGENTROLLOUT_TRACK: track, AGENTROLLOUT_METRICS_HOST: host } = process.env;
const prefix = track === "stable" ? "" : `${track}_`;
const reviews = new Counter({
  name: `${prefix}reviews_total`,
  help: "Contracts reviewed",
  labelNames: ["status"],
});
const duration = new Histogram({ name: `${prefix}review_seconds`, help: "Time for one review" });
// A series that first appears at 1 would hide that task.
for (const status of ["approved", "flagged", "error"]) reviews.inc({ status }, 0);

export function observe(status, seconds) {
  reviews.inc({ status });
  duration.observe(seconds);
}

createServer(async (_, response) => {
  response.setHeader("Content-Type", register.contentType).end(await register.metrics());
}).listen(9090, host);
