# For `promtool test rules`. Each alert has a case that fires and one that must not.
rule_files: [../../charts/kuberl/files/rules.yaml]
tests:
  - name: stalled
    interval: 1m
    input_series:
      - {series: 'kuberl_updates_total{namespace="a", rljob="stuck"}', values: 0+5x10 50x30}
      - {series: 'kuberl_sampled_steps_total{namespace="a", rljob="stuck"}', values: 0+5x10 50x30}
      - {series: 'kuberl_updates_total{namespace="a", rljob="filling-replay"}', values: 0x40}
      - {series: 'kuberl_sampled_steps_total{namespace="a", rljob="filling-replay"}', values: 0+5x40}
      - {series: 'kuberl_updates_total{namespace="a", rljob="starting"}', values: _x25 0x15}
      - {series: 'kuberl_sampled_steps_total{namespace="a", rljob="starting"}', values: _x25 0x15}
      - {series: 'kuberl_updates_total{namespace="a", rljob="ended"}', values: 0+5x10 50x8 stale}
      - {series: 'kuberl_sampled_steps_total{namespace="a", rljob="ended"}', values: 0+5x10 50x8 stale}
    alert_rule_test:
      - {eval_time: 20m, alertname: KubeRLJobStalled}
      - eval_time: 30m
        alertname: KubeRLJobStalled
        exp_alerts:
          - exp_labels: {namespace: a, rljob: stuck, severity: warning}
            exp_annotations: {summary: a/stuck has neither sampled nor learned for 15 minutes.}
  - name: unreachable
    interval: 1m
    input_series:
      - {series: 'up{job="kuberl-jobs", namespace="a", rljob="deaf"}', values: 0x20}
      - {series: 'up{job="kuberl-jobs", namespace="a", rljob="slow-start"}', values: 0x5 1x15}
    alert_rule_test:
      - eval_time: 11m
        alertname: KubeRLDriverUnreachable
        exp_alerts:
          - exp_labels: {namespace: a, rljob: deaf, severity: warning}
            exp_annotations: {summary: "The driver of a/deaf cannot be scraped. Check it, and metricsFrom."}
  - name: idle GPU
    interval: 1m
    input_series:
      - {series: 'kuberl_gpu_utilization_ratio{namespace="a", rljob="idle", rank="0"}', values: 0.01x40}
      - {series: 'kuberl_gpu_utilization_ratio{namespace="a", rljob="busy", rank="0"}', values: 0.6x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: KubeRLGpuIdle}
      - eval_time: 35m
        alertname: KubeRLGpuIdle
        exp_alerts:
          - exp_labels: {namespace: a, rljob: idle, severity: info}
            exp_annotations: {summary: a/idle uses under 5% of its GPUs. See kuberl_bottleneck.}
  - name: restart loop
    interval: 1m
    input_series:
      - {series: 'kuberl_attempt{namespace="a", rljob="looping", pod="one"}', values: 1x5}
      - {series: 'kuberl_attempt{namespace="a", rljob="looping", pod="four"}', values: _x15 4x60}
      - {series: 'kuberl_attempt{namespace="a", rljob="old", pod="nine"}', values: 9x75}
    alert_rule_test:
      - eval_time: 20m
        alertname: KubeRLRestartLoop
        exp_alerts:
          - exp_labels: {namespace: a, rljob: looping, severity: warning}
            exp_annotations: {summary: a/looping restarted 3 times in 30 minutes.}
      - {eval_time: 60m, alertname: KubeRLRestartLoop}
  - name: operator errors
    interval: 1m
    input_series:
      - {series: 'kuberl_operator_reconciles_total{namespace="failing", result="error"}', values: 0+1x30}
      - {series: 'kuberl_operator_reconciles_total{namespace="once", result="error"}', values: 0x5 9x25}
      - {series: 'kuberl_operator_reconciles_total{namespace="once", result="conflict"}', values: 0+9x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: KubeRLOperatorErrors
        exp_alerts:
          - exp_labels: {namespace: failing, severity: warning}
            exp_annotations: {summary: The KubeRL operator in failing keeps failing on some job. Its log names it.}
  - name: no leader
    interval: 1m
    input_series:
      - {series: 'kuberl_operator_leader{pod="one"}', values: 1x10 0x30}
      - {series: 'kuberl_operator_leader{pod="two"}', values: 0x11 1x9 0x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: KubeRLOperatorHasNoLeader}
      - eval_time: 30m
        alertname: KubeRLOperatorHasNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No KubeRL operator leads. Jobs train on, but none starts, recovers or ends."}
