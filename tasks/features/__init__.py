"""From the events to what models learn from: days, the split and pairs."""
