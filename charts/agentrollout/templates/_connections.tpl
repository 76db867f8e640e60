{{/* The operator's connections file. */}}
{{- define "agentrollout.connections" -}}
{{- $all := deepCopy .Values.connections }}
{{- range $kind, $open := dict "nats" (dict "subjects" (list ">")) "prometheus" dict }}
  {{- with (get $.Values $kind).url }}
    {{- $named := get $all $kind | default dict }}
    {{- if hasKey $named "default" }}
      {{- fail (printf "Give %s.url or connections.%s.default, not both." $kind $kind) }}
    {{- end }}
    {{- $_ := set $named "default" (merge (dict "url" . "namespaces" (list "*")) $open) }}
    {{- $_ := set $all $kind $named }}
  {{- end }}
{{- end }}
{{- if not $all.nats }}
  {{- fail "Say where NATS is: set nats.url, or connections.nats." }}
{{- end }}
{{- include "agentrollout.refuseCredentials" $all }}
{{- toYaml $all }}
{{- end }}

{{- define "agentrollout.refuseCredentials" -}}
{{- $advice := "would put a credential in a ConfigMap. Keep it in a Secret, and name it as /secrets/NAME/KEY in" }}
{{- range $kind, $named := . }}
  {{- range $name, $connection := $named }}
    {{- if regexMatch "^[^/]*//[^/]*@" ($connection.url | default "") }}
      {{- fail (printf "The URL of the %s connection %s %s passwordFile." $kind $name $advice) }}
    {{- end }}
    {{- range $field := list "appriseUrl" "webhookUrl" }}
      {{- if get $connection $field }}
        {{- fail (printf "connections.%s.%s.%s %s %sFile." $kind $name $field $advice $field) }}
      {{- end }}
    {{- end }}
    {{- range $header, $_ := $connection.headers }}
      {{- if hasSuffix "authorization" (lower $header) }}
        {{- fail (printf "connections.%s.%s.headers.%s %s bearerTokenFile." $kind $name $header $advice) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes the root and a component's name. All but the operator are given only what NATS needs. */}}
{{- define "agentrollout.config" -}}
{{- $all := include "agentrollout.connections" (first .) | fromYaml }}
{{- ternary (pick $all "nats") $all (ne (last .) "operator") | toYaml }}
{{- end }}

{{/* Takes a connections file, and gives the names of the Secrets in its paths. */}}
{{- define "agentrollout.secrets" -}}
{{- $names := list }}
{{- range regexFindAll "File\":\"/secrets/[^/\"]+" (fromYaml . | toJson) -1 }}
  {{- $names = append $names (base .) }}
{{- end }}
{{- $names | uniq | sortAlpha | toJson }}
{{- end }}
