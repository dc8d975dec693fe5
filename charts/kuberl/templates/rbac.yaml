apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kuberl.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kuberl.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "kuberl.name" . }}
  labels: {{- include "kuberl.labels" . | nindent 4 }}
rules:
  # `delete` is for ttlSecondsAfterFinished. The operator cannot change a job's spec.
  - {apiGroups: [kuberl.dev], resources: [rltrainingjobs], verbs: [get, list, watch, delete]}
  # `finalizers` is what blockOwnerDeletion asks for. The operator sets no finalizer.
  - {apiGroups: [kuberl.dev], resources: [rltrainingjobs/status, rltrainingjobs/finalizers], verbs: [update]}
  # `patch` passes live edits to the driver, in an annotation.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  # Deleting these is the garbage collector's work, and nobody's for claims.
  - {apiGroups: [""], resources: [services, configmaps, persistentvolumeclaims], verbs: [get, create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, create]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  # `list` is for why a pod's volume does not mount, which nothing else tells.
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "kuberl.name" . }}
  labels: {{- include "kuberl.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "kuberl.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "kuberl.name" . }}
    namespace: {{ .Release.Namespace | quote }}
