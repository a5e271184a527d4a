# The production shape: tables and artifacts on S3, MLflow and Prefect on PostgreSQL. See docs/spark-and-s3.md.
name: sidflow

x-app: &app
  build: {context: .., dockerfile: infra/Dockerfile}
  restart: unless-stopped

x-environment: &environment
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose an access key}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret key}
  AWS_DEFAULT_REGION: us-east-1
  AWS_ENDPOINT_URL: http://s3:8333
  DO_NOT_TRACK: "1"
  MLFLOW_DISABLE_TELEMETRY: "true"
  PREFECT_SERVER_ANALYTICS_ENABLED: "false"

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: sidflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
      POSTGRES_DB: mlflow
    configs: [{source: databases, target: /docker-entrypoint-initdb.d/prefect.sql}]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: "pg_isready -h 127.0.0.1 -U sidflow", interval: 3s, retries: 40}

  s3:
    image: chrislusf/seaweedfs
    restart: unless-stopped
    command: server -dir=/data -s3 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *environment
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]

  mlflow:
    <<: *app
    command: >-
      mlflow server --host 0.0.0.0 --workers 2 --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
      --no-serve-artifacts --default-artifact-root s3://sidflow/artifacts
    environment:
      <<: *environment
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://sidflow:${POSTGRES_PASSWORD}@postgres/mlflow
    depends_on: {postgres: {condition: service_healthy}}
    ports: ["127.0.0.1:5000:5000"]

  prefect:
    <<: *app
    command: prefect server start --host 0.0.0.0
    environment:
      <<: *environment
      # In memory, a restart would lose a run's lease, and its deployment's one slot would stay taken.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_HOME: /home/sidflow/workspace
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://sidflow:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
    depends_on: {postgres: {condition: service_healthy}}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 3s
      retries: 60
    volumes: ["prefect:/home/sidflow/workspace"]
    ports: ["127.0.0.1:4200:4200"]

  worker:
    <<: *app
    command:
      - sh
      - -ec
      - |
        python -c "import boto3; s3 = boto3.client('s3'); 'sidflow' in [b['Name'] for b in s3.list_buckets()['Buckets']] or s3.create_bucket(Bucket='sidflow')"
        prefect work-pool create sidflow --type process --overwrite
        python -m sidflow.services.dead_runs
        prefect --no-prompt deploy --all --prefect-file /opt/sidflow/prefect.yaml
        exec prefect worker start --pool sidflow
    environment:
      <<: *environment
      MLFLOW_TRACKING_URI: http://mlflow:5000
      PREFECT_API_URL: http://prefect:4200/api
      SIDFLOW_HOME: /home/sidflow/workspace
      SIDFLOW_MLFLOW_URL: ${SIDFLOW_MLFLOW_URL:-http://127.0.0.1:5000}
      SIDFLOW_WEBHOOK_URL: ${SIDFLOW_WEBHOOK_URL:-}
    configs: [{source: settings, target: /home/sidflow/workspace/config.yaml}]
    volumes: ["workspace:/home/sidflow/workspace"]
    depends_on:
      prefect: {condition: service_healthy}
      mlflow: {condition: service_started}
      s3: {condition: service_started}

configs:
  databases:
    content: CREATE DATABASE prefect;
  settings:
    content: |
      inputs:
        events: s3://sidflow/inputs/events
        items: s3://sidflow/inputs/items
      storage:
        tables: s3://sidflow/tables

volumes: {postgres: {}, prefect: {}, s3: {}, workspace: {}}
