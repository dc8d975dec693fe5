{{- /* Takes a list of the root context, a name and one section of .Values.monitoring. */}}
{{- define "kuberl.monitoringMetadata" -}}
{{- $root := index . 0 -}}
metadata:
  name: {{ include "kuberl.name" $root }}{{ index . 1 }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels: {{ merge (dict) (index . 2).labels (include "kuberl.labels" $root | fromYaml) | toJson }}
{{- end }}

{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "kuberl.monitoringMetadata" (list $ "" .) }}
spec:
  selector:
    matchLabels: {{- include "kuberl.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
      relabelings:
        - {targetLabel: job, replacement: kuberl-operator}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "kuberl.monitoringMetadata" (list $ "-jobs" .) }}
spec:
  namespaceSelector: {{ ternary (dict "any" true) (dict "matchNames" $.Values.watchNamespaces) (empty $.Values.watchNamespaces) | toJson }}
  selector:
    matchLabels: {kuberl.dev/role: driver}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
      relabelings:
        - {targetLabel: job, replacement: kuberl-jobs}
        - {targetLabel: rljob, sourceLabels: [__meta_kubernetes_pod_label_kuberl_dev_job]}
{{- end }}
{{- end }}

{{- if .Values.monitoring.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "kuberl.monitoringMetadata" (list . "" .Values.monitoring.rules) }}
spec: {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "kuberl.monitoringMetadata" (list . "-dashboard" .Values.monitoring.dashboard) }}
data:
  kuberl.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
