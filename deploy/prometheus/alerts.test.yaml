# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 5m

tests:
  - name: A silent device is one alert from two workers, and a short outage is none
    interval: 5m
    input_series:
      - { series: 'cxrelay_device_condition{instance="a", site="Hill", device="1", condition="silent"}', values: 1x20 }
      - { series: 'cxrelay_device_condition{instance="b", site="Hill", device="1", condition="silent"}', values: 1x20 }
      - { series: 'cxrelay_device_condition{instance="a", site="Hill", device="2", condition="silent"}', values: 1x6 stale 1x12 }
      - { series: 'cxrelay_device_condition{instance="a", site="Hill", device="3", condition="revoked"}', values: 1x20 }
    alert_rule_test:
      - { alertname: CxrelayDeviceSilent, eval_time: 55m }
      - alertname: CxrelayDeviceSilent
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, site: Hill, device: "1" }
            exp_annotations: { summary: 1 at Hill is silent. Phone the clinic. }

  - name: A device may be off for a weekend
    interval: 5m
    input_series:
      - { series: 'cxrelay_device_condition{site="Hill", device="1", condition="stopped"}', values: 1x900 }
    alert_rule_test:
      - { alertname: CxrelayDeviceStopped, eval_time: 64h }
      - alertname: CxrelayDeviceStopped
        eval_time: 73h
        exp_alerts:
          - exp_labels: { severity: warning, site: Hill, device: "1" }
            exp_annotations: { summary: "1 at Hill was shut down, and has not started again." }

  - name: Only a backlog that keeps growing is an alert
    interval: 5m
    input_series:
      - { series: 'cxrelay_device_backlog{site="Hill", device="growing"}', values: 0+2x20 }
      - { series: 'cxrelay_device_backlog{site="Hill", device="catching up"}', values: 500-10x20 }
      - { series: 'cxrelay_device_backlog{site="Hill", device="one batch"}', values: 0x7 500-10x12 }
      - { series: 'cxrelay_device_backlog{site="Hill", device="small"}', values: 0+0.5x20 }
    alert_rule_test:
      - alertname: CxrelayBacklogGrowing
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, site: Hill, device: growing }
            exp_annotations: { summary: "growing at Hill has 28 cases with no final result, and more keep coming." }

  - name: Each kind of case has its own limit
    interval: 5m
    input_series:
      - { series: 'cxrelay_longest_wait_seconds{site="Hill", kind="urgent"}', values: 0+300x900 }
      - { series: 'cxrelay_longest_wait_seconds{site="Hill", kind="positive_lab"}', values: 0+300x900 }
      - { series: 'cxrelay_longest_wait_seconds{site="Hill", kind="routine"}', values: 0+300x900 }
    alert_rule_test:
      - { alertname: CxrelayUrgentCaseWaiting, eval_time: 30m }
      - alertname: CxrelayUrgentCaseWaiting
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: critical, site: Hill }
            exp_annotations: { summary: An urgent case at Hill has waited 35m 0s for a clinician. }
      - { alertname: CxrelayPositiveLabResultWaiting, eval_time: 24h }
      - alertname: CxrelayPositiveLabResultWaiting
        eval_time: 25h
        exp_alerts:
          - exp_labels: { severity: critical, site: Hill }
            exp_annotations: { summary: A positive lab result at Hill has waited 1d 1h 0m 0s for a clinician. }
      - { alertname: CxrelayCaseWaiting, eval_time: 72h }
      - alertname: CxrelayCaseWaiting
        eval_time: 73h
        exp_alerts:
          - exp_labels: { severity: warning, site: Hill }
            exp_annotations: { summary: A case at Hill has waited 3d 1h 0m 0s for a clinician. }

  - name: A worker that stays behind is an alert, and a burst is none
    interval: 5m
    input_series:
      - { series: 'cxrelay_queued_bytes{instance="a"}', values: 500000x4 }
      - { series: 'cxrelay_queued_bytes{instance="b"}', values: 0 0 0 500000 500000 }
    alert_rule_test:
      - alertname: CxrelayWorkerBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: Messages keep waiting at a. Add workers. }

  - name: One sound worker is enough
    interval: 5m
    input_series:
      - { series: 'cxrelay_works{instance="a", part="broker"}', values: 1x8 }
      - { series: 'cxrelay_works{instance="a", part="store"}', values: 0x8 }
      - { series: 'cxrelay_works{instance="b", part="broker"}', values: 1x3 stale }
      - { series: 'cxrelay_works{instance="b", part="store"}', values: 1x3 stale }
    alert_rule_test:
      - { alertname: CxrelayNoWorker, eval_time: 15m }
      - alertname: CxrelayNoWorker
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No worker has both the broker and the store. Clinics get only provisional results. }
