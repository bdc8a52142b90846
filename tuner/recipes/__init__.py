"""Whole-model options that change which dispatches exist."""
