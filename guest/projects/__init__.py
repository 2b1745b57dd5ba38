"""Safe access to `/projects`, the folder that outlasts sessions and is shared by them."""
