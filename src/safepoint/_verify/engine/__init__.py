"""An environment for the shipped engine: a store, a model, tools, a clock and people.

`environment` lists what can happen next, and `process` and `people` carry it out as the driver and
its users would. `claims` judge by what really happened (`world`) and by what the store holds
(`stored`), and never look into the engine. A `scenario` sets the bounds.
"""
