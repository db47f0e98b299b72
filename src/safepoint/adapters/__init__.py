"""Bindings to providers and services. Each is an optional extra, imported only on use."""

__all__: list[str] = []
