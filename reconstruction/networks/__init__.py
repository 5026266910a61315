"""The published networks, for inference only. Attributes bear the names of the tensors in the published files."""
