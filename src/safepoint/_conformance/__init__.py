"""A black-box harness that tests any agent runtime for lost and repeated work.

`cases` says what to do. `player` does it to a driver (`drivers`, `protocol`), while `backend`
plays the model (`model`, `apis`) and the tools. All that happens goes into one `log`, which
`checks` judges. `harness` first tries each declared feature (`probes`), and then runs the cases.
spec/conformance.md is the contract.
"""
