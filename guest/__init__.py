"""The code that runs inside the sandbox. Standard library only, for Python 3.10 to 3.14.

The modules at this level are those that several packages use; each package says what it is for. A
package's `__init__.py` imports nothing, so that a sandbox loads only what it needs.

Only the folder broker and a pod's PID 1 are trusted, because the user's code cannot reach their
processes. The host enforces every other limit and rule again.
"""
