"""CrossHair contracts, one module for each machine. `safepoint verify --contracts` runs them all.

Each contract is one step of an induction: from any state that keeps the machine's invariants,
reachable or not and with integers of any size, a legal event leads to a step that keeps them too.
The explorer checks the initial state.
"""
