"""NumPy's spelling. Each one gives NumPy's values and type, or is refused with a rewrite.

The `np.` functions are tdsl text over the standard library, in this folder. The Python files hold what text cannot say.
"""
