"""What a long program needs: constants, layouts, kernels that serve several stages, and one arena."""
