apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: prometheus}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: prometheus}
subjects:
  - {kind: ServiceAccount, name: prometheus, namespace: monitoring}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prometheus}
data:
  prometheus.yml: |
    global: {scrape_interval: 1s}
    scrape_configs:
      - job_name: pods
        kubernetes_sd_configs: [{role: pod}]
        relabel_configs:
          - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
          - {source_labels: [__meta_kubernetes_pod_phase], regex: Running, action: keep}
          - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
          - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
          # As the chart's PodMonitors label them.
          - {source_labels: [__meta_kubernetes_pod_label_kuberl_dev_job], target_label: rljob}
          - {source_labels: [rljob], regex: .+, target_label: job, replacement: kuberl-jobs}
          - {source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name], regex: (kuberl-operator), target_label: job}
---
apiVersion: v1
kind: Pod
metadata: {name: prometheus}
spec:
  serviceAccountName: prometheus
  containers:
    - name: prometheus
      image: $IMAGE
      args: [--config.file=/config/prometheus.yml, --storage.tsdb.path=/data]
      readinessProbe:
        httpGet: {path: /-/ready, port: 9090}
        periodSeconds: 2
      volumeMounts:
        - {name: config, mountPath: /config}
        - {name: data, mountPath: /data}
  volumes:
    - {name: config, configMap: {name: prometheus}}
    - {name: data, emptyDir: {}}
