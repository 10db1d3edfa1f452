"""Deciding what to train next. Nothing here trains, stores or publishes anything."""
