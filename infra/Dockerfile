# One image for the Prefect server, its worker and MLflow. Build from the repository's root.
FROM python:3.14-slim-trixie
RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-21-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*
COPY constraints.txt pyproject.toml README.md prefect.yaml /opt/sidflow/
COPY flows /opt/sidflow/flows
COPY infra /opt/sidflow/infra
COPY lib /opt/sidflow/lib
COPY tasks /opt/sidflow/tasks
RUN pip install --no-cache-dir --constraint /opt/sidflow/constraints.txt /opt/sidflow psycopg2-binary \
    && useradd --create-home sidflow \
    && install -d -o sidflow /home/sidflow/workspace
USER sidflow
WORKDIR /home/sidflow
