groups:
  - name: kuberl-jobs
    rules:
      - alert: KubeRLJobStalled
        expr: |
          sum by (namespace, rljob) (changes(kuberl_updates_total[15m]) + changes(kuberl_sampled_steps_total[15m])) == 0
          and on (namespace, rljob) kuberl_updates_total
          and on (namespace, rljob) kuberl_updates_total offset 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.rljob }} has neither sampled nor learned for 15 minutes."
      - alert: KubeRLDriverUnreachable
        expr: max by (namespace, rljob) (up{job="kuberl-jobs"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The driver of {{ $labels.namespace }}/{{ $labels.rljob }} cannot be scraped. Check it, and metricsFrom."
      - alert: KubeRLGpuIdle
        expr: avg by (namespace, rljob) (avg_over_time(kuberl_gpu_utilization_ratio[5m])) < 0.05
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.rljob }} uses under 5% of its GPUs. See kuberl_bottleneck."
      - alert: KubeRLRestartLoop
        expr: |
          max by (namespace, rljob) (max_over_time(kuberl_attempt[30m]))
          - min by (namespace, rljob) (min_over_time(kuberl_attempt[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.rljob }} restarted {{ $value }} times in 30 minutes."
  - name: kuberl-operator
    rules:
      - alert: KubeRLOperatorErrors
        expr: sum by (namespace) (rate(kuberl_operator_reconciles_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The KubeRL operator in {{ $labels.namespace }} keeps failing on some job. Its log names it."
      - alert: KubeRLOperatorHasNoLeader
        expr: absent(kuberl_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No KubeRL operator leads. Jobs train on, but none starts, recovers or ends.
