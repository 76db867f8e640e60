{{/* The operator or the router. Takes the root, the component's name and its own arguments. */}}
{{- define "agentrollout.component" -}}
{{- $root := first . }}
{{- $name := index . 1 }}
{{- $own := get $root.Values $name }}
{{- $config := include "agentrollout.config" (list $root $name) }}
{{- $selector := include "agentrollout.selector" $name | fromYaml -}}
{{ include "agentrollout.accountAndConfig" (list $root $name $config) }}
---
apiVersion: v1
kind: Service
{{ include "agentrollout.metadata" (list $root $name (dict "labels" $selector)) }}
spec:
  clusterIP: None
  # A pod that is not ready is the one whose metrics are wanted.
  publishNotReadyAddresses: true
  selector:
    {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
{{ include "agentrollout.metadata" (list $root $name (dict "labels" $selector)) }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge dict $selector $own.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* Connections are read at start. Credentials are read again, so they are not in it. */}}
        {{- merge (dict "checksum/connections" (sha256sum $config)) $own.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "agentrollout.pod" (list $root $name) | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- toYaml $selector | nindent 14 }}
        {{- end }}
      containers:
        - name: {{ $name }}
          {{- include "agentrollout.container" $root | nindent 10 }}
          args:
            - {{ $name }}
            - --config=/etc/agentrollout/connections.yaml
            - --listen=0.0.0.0:8080
            - --log-format={{ $root.Values.logFormat }}
            {{- range last . }}
            - {{ . }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            {{- with $own.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          {{- include "agentrollout.volumeMounts" (list $root $name $config) | nindent 10 }}
      {{- include "agentrollout.volumes" (list $root $name $config) | nindent 6 }}
{{- end }}
