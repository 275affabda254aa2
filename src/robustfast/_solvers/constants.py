"""Constants that several families use."""

NORMAL_MAD = 0.6744897501960817  # Φ⁻¹(3/4), the median absolute value of a standard normal variable
