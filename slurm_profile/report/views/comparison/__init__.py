"""Runs side by side, and the advice that follows from them."""
