"""Statistics, tables and figures from run folders. Nothing here imports torch.

Each part imports only those after it: build, figures, paper, tables, analysis, formats.
"""
