"""What a user triggers: the Prefect flows and the command line."""
