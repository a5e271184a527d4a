"""Where the script that is stored with every registered model finds `load_model`."""

from sidflow.serving.loading import load_model

__all__ = ["load_model"]
