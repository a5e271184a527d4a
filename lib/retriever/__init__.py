"""The generative retriever: a model that spells out semantic IDs, with a dense head beside it."""
