"""The servers that sidflow starts: Prefect, its worker and the MLflow UI."""
