apiVersion: agentrollout.dev/v1alpha1
kind: AgentRollout
metadata:
  name: contracts
spec:
  template:
    spec:
      containers:
        - name: agent
          image: registry.example.com/queue-group-agent:1.0
          command: [node, agent.js]
          ports:
            - {name: metrics, containerPort: 9090}
          env:
            - {name: NATS_URL, value: "nats://nats.nats:4222"}
            - {name: GOOGLE_CLOUD_PROJECT, value: my-project}
            - {name: RESULTS_COLLECTION, value: organizations/acme/results}
            # A shadow skips this write, so a wrong path is found by the canary.
            - {name: REVIEWS_COLLECTION, value: organizations/acme/reviews}
            # A pattern that does not compile, such as "(", is found by the shadow.
            - {name: RISK_PATTERN, value: "penalty|exclusive"}
  tasks:
    # A push consumer with a deliver group, and a filter for this tenant's subjects.
    jetstream: {stream: TASKS, consumer: contracts}
    timeout: 20m
    idFrom: {header: Task-Id}
  isolation: {}
  shadow:
    method: Threshold
    store:
      firestore:
        production: organizations/acme/results
        shadow: organizations/acme/shadow_results
        fields: {time: finishedAt, taskId: contract, outcome: status, durationMs: elapsedMs}
        outcomes: {approved: completed, flagged: escalated, error: errored}
  canary:
    analysis:
      method: Threshold
      prometheus:
        tracks:
          canary: {prefix: canary_}
        series:
          tasks: {counter: reviews_total}
          completionRate: {counter: reviews_total, labels: {status: approved}}
          errorRate: {counter: reviews_total, labels: {status: error}}
          escalationRate: {counter: reviews_total, labels: {status: flagged}}
          taskDuration: {histogram: review_seconds}
