{{/* What a program logs in with. Each takes the root, a component's name and its connections. */}}

{{- define "agentrollout.accountAndConfig" -}}
{{- $root := first . }}
{{- $name := index . 1 -}}
apiVersion: v1
kind: ServiceAccount
{{ include "agentrollout.metadata" (list $root $name (dict "annotations" (get $root.Values $name).serviceAccountAnnotations)) }}
automountServiceAccountToken: {{ ne $name "router" }}
---
apiVersion: v1
kind: ConfigMap
{{ include "agentrollout.metadata" (list $root $name) }}
data:
  connections.yaml: |
    {{- last . | nindent 4 }}
{{- end }}

{{- define "agentrollout.volumeMounts" -}}
volumeMounts:
  - {name: connections, mountPath: /etc/agentrollout, readOnly: true}
  {{- /* Whole, because a subPath never sees a rotation. */}}
  {{- range $number, $secret := include "agentrollout.secrets" (last .) | fromJsonArray }}
  - {name: secret-{{ $number }}, mountPath: {{ print "/secrets/" $secret | quote }}, readOnly: true}
  {{- end }}
  {{- with (get (first .).Values (index . 1)).volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "agentrollout.volumes" -}}
volumes:
  - name: connections
    configMap: {name: agentrollout-{{ index . 1 }}}
  {{- range $number, $secret := include "agentrollout.secrets" (last .) | fromJsonArray }}
  - name: secret-{{ $number }}
    secret: {secretName: {{ quote $secret }}}
  {{- end }}
  {{- with (get (first .).Values (index . 1)).volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
