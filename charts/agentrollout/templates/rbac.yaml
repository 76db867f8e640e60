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
{{- if .Values.drills.enabled }}
  {{- $drilled := list }}
  {{- range .Values.drills.rollouts }}
    {{- $drilled = append $drilled (dir .) }}
  {{- end }}
  {{- range uniq $drilled | default .Values.namespaces | default (list "") }}
    {{- $grants = append $grants (dict "name" "drills" "account" "drills" "namespace" . "rules" $rules.drills) }}
  {{- end }}
  {{- with .Values.drills.natsStatefulSet }}
    {{- /* RBAC knows no labels or prefixes, so these are the names of its first nine pods. */}}
    {{- $pods := list }}
    {{- range $ordinal := until 9 }}
      {{- $pods = append $pods (printf "%s-%d" (base $.Values.drills.natsStatefulSet) $ordinal) }}
    {{- end }}
    {{- $read := dict "apiGroups" (list "apps") "resources" (list "statefulsets") "verbs" (list "get") "resourceNames" (list (base .)) }}
    {{- $kill := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "get" "delete") "resourceNames" $pods }}
    {{- $grants = append $grants (dict "name" "drills-nats" "account" "drills" "namespace" (dir .) "rules" (list $read $kill)) }}
  {{- end }}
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
    name: agentrollout-{{ .account | default "operator" }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
