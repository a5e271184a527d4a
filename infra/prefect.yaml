# The deployments, for `prefect deploy --all` and for `sidflow up` alike.
# Workers need sidflow installed, and SIDFLOW_HOME set to the workspace's absolute path.
name: sidflow
pull: []

definitions:
  common: &common
    work_pool: {name: sidflow}
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}

deployments:
  - <<: *common
    name: daily
    entrypoint: sidflow.flows.entrypoints.daily
    schedules: [{cron: "0 3 * * *", timezone: UTC}]
  - <<: *common
    name: sids
    entrypoint: sidflow.flows.entrypoints.sids
