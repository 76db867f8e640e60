# A patch that teaches Argo CD an AgentRollout's health. See docs/gitops.md.
#   kubectl patch configmap argocd-cm -n argocd --patch-file manifests/gitops/argocd-cm.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.agentrollout.dev_AgentRollout: |
    local status = obj.status
    if status == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the operator to see this spec."}
    end
    local ready, held = {}, nil
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" then ready = condition end
      if condition.type == "Held" and condition.status == "True" then held = condition end
    end
    -- The holds that stop production. During a canary, the phase does not show them.
    local stops = {
      StableDown = true, LaneNotUsed = true, NatsUnreachable = true, LanesRefused = true,
      SourceNotFound = true, SourceUnsupported = true, SourceNotAllowed = true,
      SourceClaimed = true, ConnectionNotFound = true, ConnectionNotAllowed = true,
    }
    local health = "Progressing"
    if status.phase == "RolledBack" or status.phase == "Degraded" then
      health = "Degraded"
    elseif held and (status.phase == "Pending" or stops[held.reason]) then
      health = "Degraded"
    elseif held or ready.reason == "Paused" or ready.reason == "Released" then
      health = "Suspended"
    elseif status.phase == "Healthy" then
      health = "Healthy"
    end
    return {status = health, message = ready.message}
