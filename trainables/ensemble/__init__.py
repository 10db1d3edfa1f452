"""Several trained models as one: a weighted sum of their logits."""
