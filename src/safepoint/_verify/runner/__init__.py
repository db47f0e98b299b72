"""One agent's runner, with its journal and its inbox, around the production `turn`.

`state` holds what there is, `agent` performs the acts that `turn.advance` chooses, `model` adds
all that the world may do, and `claims` says what must hold. Nothing here decides what the agent
does next. A managed loop and a background child appear only as what `turn.World` shows of them.
"""
