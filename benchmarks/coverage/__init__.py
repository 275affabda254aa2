"""How often the 95% intervals of `summary` cover, beside those of R and statsmodels."""
