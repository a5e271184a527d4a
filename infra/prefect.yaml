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
  - <<: *common
    name: weekly
    entrypoint: sidflow.flows.entrypoints.weekly
    schedules: [{cron: "0 6 * * 0", timezone: UTC}]
  - <<: *common
    name: retriever
    entrypoint: sidflow.flows.entrypoints.retriever
  - <<: *common
    name: dhe
    entrypoint: sidflow.flows.entrypoints.dhe
  - <<: *common
    name: ciess
    entrypoint: sidflow.flows.entrypoints.ciess
  - <<: *common
    name: automlp
    entrypoint: sidflow.flows.entrypoints.automlp
  - <<: *common
    name: study
    entrypoint: sidflow.flows.entrypoints.study
