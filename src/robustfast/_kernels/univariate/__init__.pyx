"""Statistics of single columns.

`fences.pxi` computes the two steps of `IQRDetector`: the quartiles Q1 and Q3 of each column, by
selection, and the margin of each row to the fences Q1 - factor · IQR and Q3 + factor · IQR.
`exponents.pxi` finds gaps among the magnitudes in a column, for `_conditioning`.
`leverage.pxi` finds codes, and tests whether isolated values override a fit.
`hampel.pxi` compares each value of a series with the median and the MAD of a sliding window.

Reference: Tukey (1977), "Exploratory Data Analysis".
"""

include "fences.pxi"
include "exponents.pxi"
include "leverage.pxi"
include "hampel.pxi"
