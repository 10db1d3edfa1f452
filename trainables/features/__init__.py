"""Frozen pretrained features under an SVM or nearest neighbours."""
