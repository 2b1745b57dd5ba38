"""Functions that `save_tool` keeps in `/projects/user_tools.py` for later sessions."""
