"""An environment for the shipped engine: a store, a model, tools, a clock and people.

`environment` lists what can happen next, and `process` and `people` carry it out as the driver and
its users would, with `bodies`, `policies`, `signals` and `rewinds` for the tools' side. `claims`
judge by what really happened (`world`) and by what the store holds (`stored`, `resumables`), and
never look into the engine. A `scenario` sets the bounds.

`sessions` plays a loop that is not ours, whose `turns` are read from the records.

A run that is `served` has the shipped record of the stores as its `keeper`. `hosts`, `clients` and
`errands` act on it, and `truth` says what the rules make of that.
"""
