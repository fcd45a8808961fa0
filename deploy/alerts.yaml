# Prometheus's rules for any service on flare. They take a job to be one service.
# After a change, run `promtool test rules deploy/alerts_test.yaml`.
groups:
  - name: flare
    rules:
      - alert: FlareInstanceDown
        expr: up == 0 and on (job) max_over_time(flare_workers[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} cannot be scraped."

      - alert: FlareRestarting
        expr: changes(process_start_time_seconds[30m]) >= 3 and on (job, instance) flare_workers
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} keeps restarting. Read its last log."

      # Only failures that are the service's own or its backends', and not its callers'.
      - alert: FlareCallsFailing
        expr: |
          sum by (job, method) (rate(flare_server_calls_total{
            status=~"failed|internal|data_loss|timeout|io_error|fail_to_connect|no_peer|out_of_service|invalid_channel|parse_response|serialize_response|5.."
          }[5m]))
            / sum by (job, method) (rate(flare_server_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.method }} fails {{ $value | humanizePercentage }} of its calls. See /inspect/calls."

      - alert: FlareOverloaded
        expr: |
          sum by (job, method) (rate(flare_server_calls_total{status="overloaded"}[5m]))
            / sum by (job, method) (rate(flare_server_calls_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.method }} refuses {{ $value | humanizePercentage }} of its calls. The log names the limit."

      - alert: FlareCallsWaitToStart
        expr: |
          histogram_quantile(0.99,
            sum by (job, method, le) (rate(flare_server_queue_wait_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls of {{ $labels.method }} wait over 100 ms to start. CPU or threads are short."

      - alert: FlareDependencyFailing
        expr: |
          sum by (job, method) (rate(flare_client_calls_total{
            status=~"timeout|io_error|fail_to_connect|no_peer|out_of_service|overloaded"
          }[5m]))
            / sum by (job, method) (rate(flare_client_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls from {{ $labels.job }} to {{ $labels.method }} are not served."

      - alert: FlareBackendEjected
        expr: max by (job, target) (flare_client_target_ejected) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has ejected {{ $labels.target }}. Its log says why."

      - alert: FlareShortOfDescriptors
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) flare_workers
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its descriptors."
