apiVersion: agentrollout.dev/v1alpha1
kind: AgentRollout
metadata:
  name: support
spec:
  template:
    spec:
      containers:
        - name: agent
          image: registry.example.com/resilient-agent:1.0
          command: [python, agent.py]
          ports:
            - {name: metrics, containerPort: 9464}
          env:
            - {name: NATS_URL, value: "nats://nats.nats:4222"}
            - {name: ANTHROPIC_BASE_URL, value: "https://api.anthropic.com"}
            - {name: MODEL, value: my-model}
            - {name: CONTEXT_WINDOW, value: "200000"}
            - {name: ORDERS_URL, value: "https://orders.example.com"}
            - {name: GOOGLE_CLOUD_PROJECT, value: my-project}
            - name: ANTHROPIC_API_KEY
              valueFrom: {secretKeyRef: {name: model-api-key, key: key}}
            - name: ORDERS_CLIENT_SECRET
              valueFrom: {secretKeyRef: {name: orders-reader, key: secret}}
  tasks:
    jetstream: {stream: TASKS, consumer: support}
  isolation:
    keep: {secrets: [model-api-key, orders-reader]}
    overrides:
      containers:
        - name: agent
          env:
            - {name: FIRESTORE_EMULATOR_HOST, value: "firestore-emulator.testing:8080"}
  drills:
    probes:
      - '{"customer": "c-1", "text": "The kettle that I ordered last week has not come. Where is it?"}'
    contradiction: '{"customer": "c-1", "text": "Cancel my order. On no account cancel my order."}'
    model: {env: ANTHROPIC_BASE_URL, contextWindow: 200000}
    nats: {env: NATS_URL}
    auth: {env: ORDERS_URL}
    firestore:
      env: FIRESTORE_EMULATOR_HOST
      stateCollection: states
      checkpointCollection: checkpoints
