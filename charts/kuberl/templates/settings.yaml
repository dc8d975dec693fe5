apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kuberl.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kuberl.labels" . | nindent 4 }}
data:
  settings.json: | {{- include "kuberl.settings" . | nindent 4 }}
