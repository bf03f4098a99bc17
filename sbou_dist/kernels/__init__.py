"""numba kernels, which take and return only arrays and scalars.

The package stays flat, because `jit` locates each module's source by its last name component.
"""
