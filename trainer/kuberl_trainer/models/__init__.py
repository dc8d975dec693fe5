"""Encoders, recurrent cores, distributions and normalisers, and the policies made of them."""
