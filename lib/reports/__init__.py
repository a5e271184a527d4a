"""HTML reports, made from figures."""
