groups:
  - name: dutbroker
    rules:
      - alert: BrokerDown
        expr: up{job="dutbroker"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The broker at {{ $labels.instance }} does not answer, so nothing may be recorded there."
      - alert: DeviceDown
        expr: dutbroker_device_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.device }} is not connected. farm_status gives its problem."
      # A board that waits at its prompt is silent too, so this is for one that is booting or being written to.
      - alert: BoardSilent
        expr: |
          time() - dutbroker_last_received_timestamp_seconds > 300
          and on (instance, device) dutbroker_device_up{kind="uart"} == 1
          and on (instance, device) (
            dutbroker_device_state{state="booting"} or increase(dutbroker_sent_bytes_total[5m]) > 0
          )
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.device }} has printed nothing for five minutes."
      - alert: BootLoop
        expr: increase(dutbroker_incidents_total{kind="boot_loop"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.device }} keeps rebooting. See board_boots."
      - alert: BoardCrashed
        expr: increase(dutbroker_crashes_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.device }} had a panic or another fatal incident. farm_status gives its line."
      - alert: AmbiguousWrites
        expr: increase(dutbroker_writes_total{outcome="ambiguous"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A write to {{ $labels.device }} may have reached it in part. Look before repeating it."
      - alert: AuditFailing
        expr: |
          max by (instance) (dutbroker_audit_failing) > 0
          or max by (instance) (dutbroker_audit_lag_seconds) > 10
          or sum by (instance) (increase(dutbroker_audit_gaps_total[5m])) > 0
          or sum by (instance) (increase(dutbroker_audit_sync_failures_total[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is failing to record. Check the disk of its state_dir."
      - alert: AuditDiskLow
        expr: |
          dutbroker_audit_disk_free_bytes < 4 * dutbroker_audit_disk_reserve_bytes
          or predict_linear(dutbroker_audit_disk_free_bytes[1h], 12 * 3600) < dutbroker_audit_disk_reserve_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will soon stop recording. Free some disk, or set retention."
