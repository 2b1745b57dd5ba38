"""The code that runs inside the sandbox. Standard library only, for Python 3.10 to 3.14.

Nothing here is trusted: the host enforces every limit and rule again.
"""
