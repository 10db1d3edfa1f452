# The team's tracking server: MLflow on PostgreSQL. See README.md.
name: sweep-tracking

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_DB: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in mlflow/.env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that first sets the database up answers only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      retries: 24

  server:
    build:
      dockerfile_inline: |
        FROM python:3.12-slim
        RUN pip install --no-cache-dir "mlflow==3.19.*" psycopg2-binary
        RUN useradd --create-home mlflow && install -d -o mlflow /artifacts
        USER mlflow
    restart: unless-stopped
    depends_on:
      database: {condition: service_healthy}
    environment:
      # Not in the database's URL, where it would show in `ps` and need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in mlflow/.env}
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"  # background processes for language models
    command:
      - mlflow
      - server
      - --backend-store-uri=postgresql+psycopg2://mlflow@database/mlflow
      - --serve-artifacts
      - --artifacts-destination=/artifacts
      - --host=0.0.0.0  # within the container; `ports` decides who can reach it
      - --port=5000
      - --workers=2
    ports:
      - 127.0.0.1:5000:5000
    volumes:
      - artifacts:/artifacts

volumes:
  database:
  artifacts:
