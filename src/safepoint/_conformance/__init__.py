"""A black-box harness that tests any agent runtime for lost and repeated work.

`cases` says what to do. `conductor` does it to a driver (`drivers`, `protocol`), while `stage`
plays the model and the tools. All that happens goes into one `log`, which `checks` judges.
spec/conformance.md is the contract.
"""
