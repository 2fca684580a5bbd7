"""Turns kernels into machine code, keeps that between runs, and loads it. It is private.

Importing numba and loading its own cache would take a third of a second in every command. So numba
runs only in processes that compile, and a command loads their plain object code with llvmlite.
"""
