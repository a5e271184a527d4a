"""What the retriever and the recommenders share: their data, their interface and their layers."""
