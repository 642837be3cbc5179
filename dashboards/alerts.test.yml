# promtool test rules dashboards/alerts.test.yml
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="dutbroker", instance="lab"}', values: 1 1 0x10 }
    alert_rule_test:
      - { alertname: BrokerDown, eval_time: 1m, exp_alerts: [] }
      - alertname: BrokerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: lab, job: dutbroker }
            exp_annotations: { summary: "The broker at lab does not answer, so nothing may be recorded there." }
  - interval: 1m
    input_series:
      - { series: 'dutbroker_device_up{instance="lab", device="rpi4"}', values: 1 0 1 0x10 }
    alert_rule_test:
      - { alertname: DeviceDown, eval_time: 7m, exp_alerts: [] }
      - alertname: DeviceDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: warning, instance: lab, device: rpi4 }
            exp_annotations: { summary: "rpi4 is not connected. farm_status gives its problem." }
  - interval: 1m
    input_series:
      - { series: 'dutbroker_last_received_timestamp_seconds{instance="lab", device="rpi4"}', values: 0x20 }
      - { series: 'dutbroker_device_up{instance="lab", device="rpi4", kind="uart"}', values: 1x20 }
      - { series: 'dutbroker_sent_bytes_total{instance="lab", device="rpi4"}', values: 0x10 5x9 }
      - { series: 'dutbroker_device_state{instance="lab", device="rpi4", state="shell"}', values: 1x20 }
    alert_rule_test:
      - { alertname: BoardSilent, eval_time: 10m, exp_alerts: [] }
      - alertname: BoardSilent
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: warning, instance: lab, device: rpi4 }
            exp_annotations: { summary: "rpi4 has printed nothing for five minutes." }
  - interval: 1m
    input_series:
      - { series: 'dutbroker_incidents_total{instance="lab", device="rpi4", kind="boot_loop"}', values: 0x4 1x9 }
    alert_rule_test:
      - { alertname: BootLoop, eval_time: 3m, exp_alerts: [] }
      - alertname: BootLoop
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: lab, device: rpi4, kind: boot_loop }
            exp_annotations: { summary: "rpi4 keeps rebooting. See board_boots." }
  - interval: 1m
    input_series:
      - { series: 'dutbroker_crashes_total{instance="lab", device="rpi4"}', values: 0x4 1x9 }
    alert_rule_test:
      - { alertname: BoardCrashed, eval_time: 3m, exp_alerts: [] }
      - alertname: BoardCrashed
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: lab, device: rpi4 }
            exp_annotations: { summary: "rpi4 had a panic or another fatal incident. farm_status gives its line." }
  - interval: 1m
    input_series:
      - { series: 'dutbroker_writes_total{instance="lab", device="rpi4", outcome="ambiguous"}', values: 0x4 1x9 }
      - { series: 'dutbroker_writes_total{instance="lab", device="rpi4", outcome="failed"}', values: 0+1x14 }
    alert_rule_test:
      - { alertname: AmbiguousWrites, eval_time: 3m, exp_alerts: [] }
      - alertname: AmbiguousWrites
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: lab, device: rpi4, outcome: ambiguous }
            exp_annotations: { summary: "A write to rpi4 may have reached it in part. Look before repeating it." }
  - interval: 1m
    input_series:
      - { series: 'dutbroker_audit_failing{instance="lab", device="rpi4"}', values: 0x4 1x9 }
    alert_rule_test:
      - { alertname: AuditFailing, eval_time: 3m, exp_alerts: [] }
      - alertname: AuditFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: lab }
            exp_annotations: { summary: "lab is failing to record. Check the disk of its state_dir." }
  - interval: 1m
    input_series:
      - { series: 'dutbroker_audit_disk_free_bytes{instance="lab"}', values: 9000x10 9000-100x30 }
      - { series: 'dutbroker_audit_disk_reserve_bytes{instance="lab"}', values: 256x40 }
    alert_rule_test:
      - { alertname: AuditDiskLow, eval_time: 10m, exp_alerts: [] }
      - alertname: AuditDiskLow
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: lab }
            exp_annotations: { summary: "lab will soon stop recording. Free some disk, or set retention." }
