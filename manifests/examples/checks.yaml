# Each revision must pass a suite before it gets a real task. See docs/checks.md.
# From a folder: kubectl create configmap refunds-suite --from-file=evals/
apiVersion: v1
kind: ConfigMap
metadata:
  name: refunds-suite
data:
  suite.yaml: |
    # These also hold for every shadow and canary result.
    rules:
      a rejection pays nothing: output.action != 'decline' || output.amount == 0
    # Advisory only, until suite.calibration.json from `agentrollout calibrate` is beside it.
    judge:
      model: judge-large
      criteria: [{name: faithfulness}]
    scenarios:
      - name: late return
        input: {order: A-1001, text: I bought it 45 days ago. Can I have my money back?}
        context: [Returns are accepted within 30 days of delivery.]
        rules:
          it is declined: output.action == 'decline'
---
apiVersion: agentrollout.dev/v1alpha1
kind: AgentRollout
metadata:
  name: refunds
spec:
  replicas: 3
  template:
    spec:
      containers:
        - name: agent
          image: registry.example.com/refunds-agent:1.0
          env:
            - name: MODEL_API_KEY
              valueFrom: {secretKeyRef: {name: model-api-key, key: key}}
  tasks:
    jetstream: {stream: TASKS, consumer: refunds}
  isolation:
    keep:
      secrets: [model-api-key]
  checks:
    configMap: refunds-suite
