{{- if .Values.drills.enabled }}
{{- $own := .Values.drills }}
{{- $config := include "agentrollout.config" (list . "drills") }}
{{- $selector := include "agentrollout.selector" "drills" | fromYaml }}

{{- /* A container for each, so that one's failure does not stop the next. */}}
{{- $targets := list }}
{{- range $own.rollouts }}
  {{- if and $.Values.namespaces (not (has (dir .) $.Values.namespaces)) }}
    {{- fail (printf "drills.rollouts names %s, but namespaces does not list %s." . (dir .)) }}
  {{- end }}
  {{- $targets = append $targets (list (base .) (print "--namespace=" (dir .))) }}
{{- else }}
  {{- range $.Values.namespaces | default (list "") }}
    {{- $targets = append $targets (list "--all" (ternary "--all-namespaces" (print "--namespace=" .) (empty .))) }}
  {{- end }}
{{- end }}

{{- $options := list "--config=/etc/agentrollout/connections.yaml" (print "--timeout=" $own.timeout) }}
{{- with $own.scenarios }}
  {{- $options = append $options (print "--scenarios=" (join "," .)) }}
{{- end }}
{{- if $own.failFast }}
  {{- $options = append $options "--fail-fast" }}
{{- end }}
{{- if $own.onProduction }}
  {{- if not $own.rollouts }}
    {{- fail "drills.onProduction kills a pod of production. List the rollouts in drills.rollouts." }}
  {{- end }}
  {{- $options = append $options "--on-production" }}
{{- end }}
{{- with $own.natsStatefulSet }}
  {{- if ne (len $own.rollouts) 1 }}
    {{- fail "drills.natsStatefulSet needs exactly one of drills.rollouts: two runs at once could take two NATS pods." }}
  {{- end }}
  {{- $options = append $options (print "--nats-statefulset=" .) }}
{{- end }}

{{- $epoch := toDate "2006-01-02" "2000-01-01" }}
{{- $seconds := sub (mustDateModify $own.timeout $epoch | unixEpoch) (unixEpoch $epoch) }}
{{- $inTurn := ternary $own.expectedRollouts 1 (empty $own.rollouts) -}}
{{ include "agentrollout.accountAndConfig" (list . "drills" $config) }}
---
apiVersion: batch/v1
kind: CronJob
{{ include "agentrollout.metadata" (list . "drills" (dict "labels" $selector)) }}
spec:
  schedule: {{ quote $own.schedule }}
  timeZone: {{ quote $own.timeZone }}
  concurrencyPolicy: Forbid
  # A run that was missed does not start at an hour that nobody chose.
  startingDeadlineSeconds: 3600
  jobTemplate:
    metadata:
      labels:
        {{- toYaml $selector | nindent 8 }}
    spec:
      backoffLimit: 0
      # Ten minutes more a rollout, to pull the image and to clean up.
      activeDeadlineSeconds: {{ mul (add $seconds 600) $inTurn }}
      template:
        metadata:
          labels:
            {{- merge dict $selector $own.podLabels | toYaml | nindent 12 }}
          annotations:
            {{- toYaml $own.podAnnotations | nindent 12 }}
        spec:
          {{- include "agentrollout.pod" (list . "drills") | nindent 10 }}
          restartPolicy: Never
          containers:
            {{- range $number, $target := $targets }}
            - name: drills-{{ $number }}
              {{- include "agentrollout.container" $ | nindent 14 }}
              args:
                {{- concat (list "chaos" "run") $target $options | toYaml | nindent 16 }}
              env:
                - name: AGENTROLLOUT_IMAGE
                  value: {{ (include "agentrollout.container" $ | fromYaml).image | quote }}
                {{- with $own.env }}
                {{- toYaml . | nindent 16 }}
                {{- end }}
              resources:
                {{- toYaml $own.resources | nindent 16 }}
              {{- include "agentrollout.volumeMounts" (list $ "drills" $config) | nindent 14 }}
            {{- end }}
          {{- include "agentrollout.volumes" (list . "drills" $config) | nindent 10 }}
{{- end }}
