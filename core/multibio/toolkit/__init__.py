"""Numerical routines and base classes that several plugins share. Import the module you need.

Functions that fit something to trials take three arrays with one entry per trial: `scores`, in
which NaN is a missing score; `genuine`, the boolean labels; and `weight`, the number of trials that
each one stands for.
"""
