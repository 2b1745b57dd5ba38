"""Proposes, inspects and runs workflows. Sessions that do none of that import none of it."""
