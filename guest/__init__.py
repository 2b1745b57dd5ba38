"""The code that runs inside the sandbox. Standard library only, for Python 3.10 to 3.14.

Only the `broker` is trusted, since code cannot reach its process. The host enforces every other
limit and rule again.
"""
