"""The code that runs inside the sandbox. Standard library only, for Python 3.10 to 3.14.

Only the `broker` and a `pod`'s PID 1 are trusted, since code cannot reach their processes. The host
enforces every other limit and rule again.
"""
