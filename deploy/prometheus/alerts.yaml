# Alert rules for Prometheus, on the workers' /metrics. docs/guides/cloud.md says how to use them.
# Every worker gives the same figures for devices and cases, so `max` makes one alert of them.
groups:
  - name: cxrelay
    rules:
      - alert: CxrelayDeviceSilent
        expr: max by (site, device) (cxrelay_device_condition{condition="silent"})
        for: 1h # a poor link comes and goes
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.device }} at {{ $labels.site }} is silent. Phone the clinic."

      - alert: CxrelayDeviceStopped
        expr: max by (site, device) (cxrelay_device_condition{condition="stopped"})
        for: 3d # a clinic may shut its device down for a weekend
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.device }} at {{ $labels.site }} was shut down, and has not started again."

      - alert: CxrelayBacklogGrowing
        # A backlog that shrinks is a device that is catching up.
        expr: >
          max by (site, device) (cxrelay_device_backlog) > 10
          and max by (site, device) (cxrelay_device_backlog)
            > max by (site, device) (cxrelay_device_backlog offset 30m)
        for: 30m # longer than one batch of old films shows as growth
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.device }} at {{ $labels.site }} has {{ $value }} cases with no final result, and more keep coming."

      - alert: CxrelayUrgentCaseWaiting
        expr: max by (site) (cxrelay_longest_wait_seconds{kind="urgent"}) > 30 * 60
        labels: { severity: critical }
        annotations:
          summary: "An urgent case at {{ $labels.site }} has waited {{ $value | humanizeDuration }} for a clinician."

      - alert: CxrelayPositiveLabResultWaiting
        expr: max by (site) (cxrelay_longest_wait_seconds{kind="positive_lab"}) > 24 * 3600
        labels: { severity: critical }
        annotations:
          summary: "A positive lab result at {{ $labels.site }} has waited {{ $value | humanizeDuration }} for a clinician."

      - alert: CxrelayCaseWaiting
        expr: max by (site) (cxrelay_longest_wait_seconds{kind="routine"}) > 72 * 3600
        labels: { severity: warning }
        annotations:
          summary: "A case at {{ $labels.site }} has waited {{ $value | humanizeDuration }} for a clinician."

      - alert: CxrelayWorkerBehind
        expr: cxrelay_queued_bytes > 100e3
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Messages keep waiting at {{ $labels.instance }}. Add workers."

      # With no worker, the alerts above have no figures, and fall quiet.
      - alert: CxrelayNoWorker
        expr: absent(min without (part) (cxrelay_works) == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker has both the broker and the store. Clinics get only provisional results.
