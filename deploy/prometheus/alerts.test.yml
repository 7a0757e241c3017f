# promtool test rules deploy/prometheus/alerts.test.yml
#
# Each alert is tried on a node `bad`, and on a node `good` that comes near to firing it.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: SlackwaterDown
    interval: 1m
    input_series:
      - series: up{job="slackwater", instance="bad"}
        values: 1 0x10
      - series: up{job="slackwater", instance="good"}
        values: 1x6 0x3
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterDown", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SlackwaterLoopStalled
    interval: 1m
    input_series:
      - series: slackwater_healthy{instance="bad"}
        values: 1 0 0 0
      - series: slackwater_healthy{instance="good"}
        values: 1 1 1 0
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterLoopStalled", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SlackwaterProtectsNothing
    interval: 1m
    input_series:
      - series: slackwater_executors{instance="bad", class="production"}
        values: 0x20
      - series: slackwater_executors{instance="bad", class="revocable"}
        values: 3x20
      - series: slackwater_executors{instance="bad", class="unmarked"}
        values: 5x20
      - series: slackwater_executors{instance="good", class="production"}
        values: 2x20
      - series: slackwater_executors{instance="good", class="unmarked"}
        values: 0x20
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterProtectsNothing", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SlackwaterHarmPersists
    interval: 1m
    input_series:
      - series: slackwater_executor_contentions_total{instance="bad", executor="web"}
        values: 0+9x20
      - series: slackwater_enforcing{instance="bad"}
        values: 1x20
      - series: slackwater_executor_contentions_total{instance="good", executor="web"}
        values: 0+9x10 90x9
      - series: slackwater_enforcing{instance="good"}
        values: 1x20
      - series: slackwater_executor_contentions_total{instance="observing", executor="web"}
        values: 0+9x20
      - series: slackwater_enforcing{instance="observing"}
        values: 0x20
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterHarmPersists", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SlackwaterOverBudget
    interval: 1m
    input_series:
      - series: slackwater_executor_slowdown_low_ratio{instance="bad", executor="web", signal="ipc"}
        values: 0.06x20
      - series: slackwater_executor_slowdown_budget_ratio{instance="bad", executor="web", signal="ipc"}
        values: 0.05x20
      - series: slackwater_executor_meets_target{instance="bad", executor="web", signal="ipc"}
        values: 0x20
      - series: slackwater_executor_slowdown_low_ratio{instance="unsure", executor="web", signal="ipc"}
        values: 0.04x20
      - series: slackwater_executor_slowdown_budget_ratio{instance="unsure", executor="web", signal="ipc"}
        values: 0.05x20
      - series: slackwater_executor_meets_target{instance="unsure", executor="web", signal="ipc"}
        values: 0x20
      - series: slackwater_executor_slowdown_ratio{instance="unsure", executor="web", signal="ipc"}
        values: 0.2x20
      - series: slackwater_executor_slowdown_low_ratio{instance="brief", executor="web", signal="ipc"}
        values: 0.3x9 0.01 0.3x9
      - series: slackwater_executor_slowdown_budget_ratio{instance="brief", executor="web", signal="ipc"}
        values: 0.05x20
      - series: slackwater_executor_meets_target{instance="brief", executor="web", signal="ipc"}
        values: 0x20
      - series: slackwater_executor_slowdown_low_ratio{instance="on-target", executor="web", signal="ipc"}
        values: 0.3x20
      - series: slackwater_executor_slowdown_budget_ratio{instance="on-target", executor="web", signal="ipc"}
        values: 0.05x20
      - series: slackwater_executor_meets_target{instance="on-target", executor="web", signal="ipc"}
        values: 1x20
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterOverBudget", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SlackwaterActionsFailing
    interval: 1m
    input_series:
      - series: slackwater_outcomes_total{instance="bad", action="freeze", status="failed"}
        values: 0x15 1x4
      - series: slackwater_outcomes_total{instance="good", action="freeze", status="failed"}
        values: 0 1x19
      - series: slackwater_outcomes_total{instance="good", action="freeze", status="done"}
        values: 0+1x20
      - series: slackwater_probes_total{instance="good", action="freeze", status="done"}
        values: 0+20x20
      - series: slackwater_probes_total{instance="unpausable", action="freeze", status="failed"}
        values: 0x15 1x4
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterActionsFailing", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}, {labels: '{instance="unpausable"}', value: 1}]

  - name: SlackwaterLimitsOverwritten
    interval: 1m
    input_series:
      - series: slackwater_outcomes_total{instance="bad", action="throttle", status="reapplied"}
        values: 0+1x30
      - series: slackwater_outcomes_total{instance="good", action="throttle", status="reapplied"}
        values: 0x20 5x9
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterLimitsOverwritten", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SlackwaterKillsOften
    interval: 1m
    input_series:
      - series: slackwater_outcomes_total{instance="bad", action="kill", status="done"}
        values: 0x30 12x29
      - series: slackwater_outcomes_total{instance="good", action="kill", status="done"}
        values: 0x30 8x29
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterKillsOften", alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SlackwaterFigureBroken
    interval: 1m
    input_series:
      - series: slackwater_figure_up{instance="bad", figure="p99"}
        values: 0x20
      - series: slackwater_figure_up{instance="good", figure="p99"}
        values: 0x10 1x9
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterFigureBroken", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SlackwaterLeftPaused
    interval: 1m
    input_series:
      - series: slackwater_paused{instance="bad"}
        values: 1x65
      - series: slackwater_paused{instance="good"}
        values: 0x10 1x54
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterLeftPaused", alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SlackwaterSinkDropping
    interval: 1m
    input_series:
      - series: slackwater_sink_points_total{instance="bad", sink="influx", result="dropped"}
        values: 0x5 40x4
      - series: slackwater_sink_points_total{instance="good", sink="influx", result="written"}
        values: 0+40x10
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterSinkDropping", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SlackwaterPodListStale
    interval: 1m
    input_series:
      - series: slackwater_api_server_up{instance="bad"}
        values: 0x10
      - series: slackwater_pod_list_age_seconds{instance="bad"}
        values: 0+60x10
      - series: slackwater_api_server_up{instance="unlisted"}
        values: 0x10
      - series: slackwater_api_server_up{instance="good"}
        values: 1x5 0x4
      - series: slackwater_pod_list_age_seconds{instance="good"}
        values: 0x5 60+60x4
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterPodListStale", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="bad"}', value: 1}, {labels: '{instance="unlisted"}', value: 1}]

  - name: SlackwaterConfigRefused
    interval: 1m
    input_series:
      - series: slackwater_config_refused{instance="bad"}
        values: 1x10
      - series: slackwater_config_refused{instance="good"}
        values: 0x6 1x3
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlackwaterConfigRefused", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
