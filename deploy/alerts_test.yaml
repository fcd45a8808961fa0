# Each alert fires for its fault, and not for what only looks like it.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: an instance is down, and so is a program that is not on flare
    interval: 1m
    input_series:
      - {series: 'up{job="shop", instance="a"}', values: 1 1 0x20}
      - {series: 'flare_workers{job="shop", instance="a"}', values: 4 4}
      - {series: 'up{job="other", instance="b"}', values: 0x22}
    alert_rule_test:
      - {alertname: FlareInstanceDown, eval_time: 4m}
      - alertname: FlareInstanceDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, instance: a}
            exp_annotations: {summary: a of shop cannot be scraped.}

  - name: one instance restarts three times, and another once
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="shop", instance="a"}', values: 1 2 3 4x5}
      - {series: 'process_start_time_seconds{job="shop", instance="b"}', values: 1 2x7}
      - {series: 'flare_workers{job="shop", instance="a"}', values: 4x8}
      - {series: 'flare_workers{job="shop", instance="b"}', values: 4x8}
    alert_rule_test:
      - alertname: FlareRestarting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, instance: a}
            exp_annotations: {summary: a of shop keeps restarting. Read its last log.}

  - name: Buy fails, List is overloaded, and Find is asked for what is not there
    interval: 1m
    input_series:
      - {series: 'flare_server_calls_total{job="shop", method="Buy", status="ok"}', values: 0+80x20}
      - {series: 'flare_server_calls_total{job="shop", method="Buy", status="timeout"}', values: 0+10x20}
      - {series: 'flare_server_calls_total{job="shop", method="Buy", status="500"}', values: 0+10x20}
      - {series: 'flare_server_calls_total{job="shop", method="List", status="ok"}', values: 0+90x20}
      - {series: 'flare_server_calls_total{job="shop", method="List", status="overloaded"}', values: 0+10x20}
      - {series: 'flare_server_calls_total{job="shop", method="Find", status="not_found"}', values: 0+99x20}
      - {series: 'flare_server_calls_total{job="shop", method="Find", status="internal"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: FlareCallsFailing, eval_time: 3m}
      - alertname: FlareCallsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, method: Buy}
            exp_annotations: {summary: Buy fails 20% of its calls. See /inspect/calls.}
      - alertname: FlareOverloaded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, method: List}
            exp_annotations: {summary: List refuses 10% of its calls. The log names the limit.}

  - name: half of the calls of Buy wait long, and few of those of Find
    interval: 1m
    input_series:
      - {series: 'flare_server_queue_wait_seconds_bucket{job="shop", method="Buy", le="0.1"}', values: 0+500x20}
      - {series: 'flare_server_queue_wait_seconds_bucket{job="shop", method="Buy", le="1"}', values: 0+1000x20}
      - {series: 'flare_server_queue_wait_seconds_bucket{job="shop", method="Buy", le="+Inf"}', values: 0+1000x20}
      - {series: 'flare_server_queue_wait_seconds_bucket{job="shop", method="Find", le="0.1"}', values: 0+999x20}
      - {series: 'flare_server_queue_wait_seconds_bucket{job="shop", method="Find", le="1"}', values: 0+1000x20}
      - {series: 'flare_server_queue_wait_seconds_bucket{job="shop", method="Find", le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - alertname: FlareCallsWaitToStart
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, method: Buy}
            exp_annotations: {summary: Calls of Buy wait over 100 ms to start. CPU or threads are short.}

  - name: Redis is unreachable half of the time, and another backend says no
    interval: 1m
    input_series:
      - {series: 'flare_client_calls_total{job="shop", method="redis.GET", status="ok"}', values: 0+50x20}
      - {series: 'flare_client_calls_total{job="shop", method="redis.GET", status="fail_to_connect"}', values: 0+50x20}
      - {series: 'flare_client_calls_total{job="shop", method="Stock", status="not_found"}', values: 0+50x20}
    alert_rule_test:
      - alertname: FlareDependencyFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, method: redis.GET}
            exp_annotations: {summary: 50% of the calls from shop to redis.GET are not served.}

  - name: one backend stays ejected, and another comes back
    interval: 1m
    input_series:
      - {series: 'flare_client_target_ejected{job="shop", target="10.0.0.7:80"}', values: 1x20}
      - {series: 'flare_client_target_ejected{job="shop", target="10.0.0.8:80"}', values: 1x5 0x15}
    alert_rule_test:
      - alertname: FlareBackendEjected
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, target: "10.0.0.7:80"}
            exp_annotations: {summary: "shop has ejected 10.0.0.7:80. Its log says why."}

  - name: descriptors run short, and also in a program that is not on flare
    interval: 1m
    input_series:
      - {series: 'process_open_fds{job="shop", instance="a"}', values: 100x9 900x10}
      - {series: 'process_max_fds{job="shop", instance="a"}', values: 1000x20}
      - {series: 'flare_workers{job="shop", instance="a"}', values: 4x20}
      - {series: 'process_open_fds{job="other", instance="b"}', values: 900x20}
      - {series: 'process_max_fds{job="other", instance="b"}', values: 1000x20}
    alert_rule_test:
      - {alertname: FlareShortOfDescriptors, eval_time: 9m}
      - alertname: FlareShortOfDescriptors
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, instance: a}
            exp_annotations: {summary: a uses 90% of its descriptors.}
