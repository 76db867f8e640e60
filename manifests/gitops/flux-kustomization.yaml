# A Kustomization that knows an AgentRollout's health. It needs Flux 2.5 or later. Add `wait` and
# `healthCheckExprs` to your own. See docs/gitops.md.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: agents
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./agents
  interval: 5m
  prune: true
  wait: true
  # Short, although a canary takes hours: your next commit may have to wait for it.
  timeout: 2m
  healthCheckExprs:
    - apiVersion: agentrollout.dev/v1alpha1
      kind: AgentRollout
      inProgress: status.observedGeneration != metadata.generation
      # The reasons are the holds that stop production. During a canary, the phase does not show them.
      failed: >-
        status.phase in ['RolledBack', 'Degraded'] ||
        status.conditions.exists(c, c.type == 'Held' && c.status == 'True' && (
          status.phase == 'Pending' || c.reason in [
            'StableDown', 'LaneNotUsed', 'NatsUnreachable', 'LanesRefused',
            'SourceNotFound', 'SourceUnsupported', 'SourceNotAllowed', 'SourceClaimed',
            'ConnectionNotFound', 'ConnectionNotAllowed']))
      current: >-
        status.conditions.exists(c, c.type == 'Ready' && (c.status == 'True' || c.reason == 'Released')) &&
        !status.conditions.exists(c, c.type == 'Held' && c.status == 'True')
