{{- $rules := .Files.Get "generated/permissions.yaml" | fromYaml }}
{{- $grants := list (dict "name" "operator-lease" "namespace" .Release.Namespace "rules" $rules.lease) }}
{{- range .Values.namespaces | default (list "") }}
  {{- $grants = append $grants (dict "name" "operator" "namespace" . "rules" $rules.served) }}
{{- end }}
{{- /* So that the uninstall hook can tell a deleted namespace from one that it may not read. Only
       beside the CRD: without that, the chart needs no cluster-wide right of its installer. */}}
{{- if and .Values.namespaces .Values.crd.install }}
  {{- $rule := dict "apiGroups" (list "") "resources" (list "namespaces") "verbs" (list "get") "resourceNames" .Values.namespaces }}
  {{- $grants = append $grants (dict "name" "operator-namespaces" "namespace" "" "rules" (list $rule)) }}
{{- end }}
{{- range $grants }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := dict "name" (print "agentrollout-" .name) "labels" (include "agentrollout.labels" $ | fromYaml) }}
{{- with .namespace }}
  {{- $_ := set $metadata "namespace" . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $metadata.name }}
subjects:
  - kind: ServiceAccount
    name: agentrollout-operator
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
