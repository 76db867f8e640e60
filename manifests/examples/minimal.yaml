# A template and a task source are all you must write. Change the template to start a rollout.
apiVersion: agentrollout.dev/v1alpha1
kind: AgentRollout
metadata:
  name: support
spec:
  template:
    spec:
      containers:
        # The agent pulls from the stream and consumer that it finds in AGENTROLLOUT_STREAM and
        # AGENTROLLOUT_CONSUMER, and publishes one result record a task.
        - name: agent
          image: registry.example.com/support-agent:1.0
  tasks:
    # The durable consumer that the agent reads today.
    jetstream: {stream: TASKS, consumer: support}
