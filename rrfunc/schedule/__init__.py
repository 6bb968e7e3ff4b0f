"""Choosing how a kernel does its work: the candidates, and what each would cost."""
