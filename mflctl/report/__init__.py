"""The HTML page, plots and tables of runs and comparisons."""
