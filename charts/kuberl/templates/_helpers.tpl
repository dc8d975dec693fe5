{{- define "kuberl.name" -}}
{{ printf "%s-operator" (.Release.Name | trunc 50 | trimSuffix "-") }}
{{- end }}

{{- define "kuberl.selector" -}}
app.kubernetes.io/name: kuberl-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kuberl.labels" -}}
{{ include "kuberl.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list of the root context and a key of .Values.images. */}}
{{- define "kuberl.image" -}}
{{- $root := first . }}
{{- $image := get $root.Values.images (last .) -}}
{{ $image.repository }}:{{ $image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{/* The operator's Settings, as JSON. */}}
{{- define "kuberl.settings" -}}
{{- $operator := dict
  "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" .Release.Namespace))
  "podSelector" (dict "matchLabels" (include "kuberl.selector" . | fromYaml)) -}}
{{ dict
  "logLevel" .Values.operator.logLevel
  "trainerImage" (include "kuberl.image" (list . "trainer"))
  "trainerCudaImage" (include "kuberl.image" (list . "trainerCuda"))
  "jobDefaults" .Values.jobDefaults
  "allow" .Values.allow
  "metricsFrom" (prepend .Values.metricsFrom $operator)
  | toPrettyJson }}
{{- end }}
