"""The scenes that `safepoint demo` plays, and the agents in them."""
