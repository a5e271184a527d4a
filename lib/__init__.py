"""The methods: arrays and Arrow tables in and out, with no Prefect, Spark, MLflow or Great Expectations."""
