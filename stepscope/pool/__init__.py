"""Worker processes, the caps on what is resident, and the thread budget.

This file stays empty of imports: every worker imports the package, and must start quickly.
"""
