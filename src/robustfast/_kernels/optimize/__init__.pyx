"""Iterative methods that several solvers share, for symmetric positive definite curvature.

L-BFGS (`lbfgs.pxd`) multiplies a vector by an approximate inverse Hessian, which it builds from the
most recent steps and gradient changes. The caller supplies the initial inverse Hessian, the line
search and the stopping rule. Weiszfeld's iteration, IRLS and adversarial training use it.

Conjugate gradients (`conjugate_gradient.pxd`) minimize ½ xᵀA x - bᵀx from products with A, with a
diagonal preconditioner and optionally with Σ x held constant. The matrix-free normal equations and
Huber's interior-point method use them.

Both files are inline code, which kernels cimport. This module compiles only `bindings.pxi`, the
interface of L-BFGS for the solvers that are written in Python.

References
----------
Nocedal (1980), "Updating quasi-Newton matrices with limited storage".
Liu and Nocedal (1989), "On the limited memory BFGS method for large scale optimization".
Hestenes and Stiefel (1952), "Methods of conjugate gradients for solving linear systems".
Gould, Hribar and Nocedal (2001), "On the solution of equality constrained quadratic programming
problems arising in optimization".
"""

include "bindings.pxi"
