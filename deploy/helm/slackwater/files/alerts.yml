# Alerts for Slackwater's --listen endpoint, scraped as the job `slackwater`.
groups:
  - name: slackwater
    rules:
      - alert: SlackwaterDown
        expr: up{job="slackwater"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Slackwater on {{ $labels.instance }} does not answer, and revocable work may be running unwatched.

      - alert: SlackwaterLoopStalled
        expr: slackwater_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Slackwater on {{ $labels.instance }} has stopped sampling, and protects nothing. Restart it.

      - alert: SlackwaterProtectsNothing
        expr: sum without (class) (slackwater_executors{class="production"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Slackwater on {{ $labels.instance }} finds no production executor. Check what it is told to watch.

      - alert: SlackwaterPodListStale
        # With no list at all there is no age.
        expr: slackwater_api_server_up == 0 unless slackwater_pod_list_age_seconds < 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Slackwater on {{ $labels.instance }} does not hear from the API server. It misses new pods, and cannot evict.

      - alert: SlackwaterConfigRefused
        expr: slackwater_config_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Slackwater on {{ $labels.instance }} has refused its new policy or mode. The log says why.

      - alert: SlackwaterFigureBroken
        expr: slackwater_figure_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The figure {{ $labels.figure }} on {{ $labels.instance }} has no value, so it protects nobody. `slackwater status` says why.

      - alert: SlackwaterHarmPersists
        expr: |
          rate(slackwater_executor_contentions_total[3m]) > 0
          and on (job, instance) slackwater_enforcing == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.executor }} on {{ $labels.instance }} is still harmed. The cause may not be revocable work.'

      - alert: SlackwaterOverBudget
        # Without `signal`, so that a change of signal does not start the wait again.
        expr: |
          max without (signal) (
            slackwater_executor_slowdown_low_ratio > slackwater_executor_slowdown_budget_ratio
            unless slackwater_executor_meets_target == 1
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.executor }} on {{ $labels.instance }} loses at least {{ $value | humanizePercentage }} of its speed to batch work, which is over its budget.'

      - alert: SlackwaterActionsFailing
        expr: |
          increase(slackwater_outcomes_total{status="failed"}[15m]) > 0
          or increase(slackwater_probes_total{status="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Slackwater on {{ $labels.instance }} could not {{ $labels.action }}. `slackwater status` says why.

      - alert: SlackwaterLimitsOverwritten
        expr: sum without (action, status) (increase(slackwater_outcomes_total{status="reapplied"}[30m])) > 10
        labels: {severity: warning}
        annotations:
          summary: Another program on {{ $labels.instance }} keeps overwriting Slackwater's limits.

      - alert: SlackwaterKillsOften
        expr: increase(slackwater_outcomes_total{action="kill", status="done"}[1h]) > 10
        labels: {severity: warning}
        annotations:
          summary: Slackwater on {{ $labels.instance }} kills revocable work so often that little of it may finish.

      - alert: SlackwaterLeftPaused
        expr: slackwater_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Slackwater on {{ $labels.instance }} is still paused. `slackwater resume` ends that.

      - alert: SlackwaterSinkDropping
        expr: increase(slackwater_sink_points_total{result="dropped"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: The sink {{ $labels.sink }} on {{ $labels.instance }} is dropping points. The log says why.
