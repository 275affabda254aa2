"""The sampling distribution of a linear fit. The public entry point is `summary`, in _summary.py.

Both methods estimate each row's noise from its own residual, so they allow heteroscedasticity. A
row of leverage h has little residual left, so the pooled noise replaces the fraction h² of it. The
intervals use Student's t, with degrees of freedom that count the rows behind each coefficient.

data.py          The conditioned problem, the weights, the clusters and the identified coefficients.
verification.py  Refuses data or parameters that are not the fit's own.
estimate.py      Chooses the method, and combines the parts below for one fit.
leverage.py      Leverages, degrees of freedom, and the corrections that depend only on X.
bootstrap.py     Refits with random weights, on the kernels' loop over data sets.
scores.py        ψ and ψ′ of each row, and its influence on the scale.
sandwich.py      The iid, sandwich and cluster covariances from those scores.
distribution.py  Standard errors, intervals and tests for any linear function of the coefficients.
noise.py         The distribution of a new row's noise, without the outliers.
display.py       The text and HTML tables, and the plot.

References
----------
Huber (1981), "Robust Statistics".
Rubin (1981), "The Bayesian bootstrap".
Liang and Zeger (1986), "Longitudinal data analysis using generalized linear models".
Hall and Sheather (1988), "On the distribution of a studentized quantile".
Powell (1991), "Estimation of monotonic regression models under quantile restrictions".
Bell and McCaffrey (2002), "Bias reduction in standard errors for linear regression with multi-stage
samples".
Salibián-Barrera and Zamar (2002), "Bootstrapping robust estimates of regression".
"""
