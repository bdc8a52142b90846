"""Whole-model options that change which dispatches IREE makes."""
