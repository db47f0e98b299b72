"""One module for each runtime. Each is imported only in that runtime's own environment.

A module's `Contender(script, store=None)` is an async context manager, which holds an agent with
one tool, `look`, and a model that follows the script. `store` is the path of a SQLite file.

- `await run(run_id)` returns the last reply's text and the number of messages in the history.
- `await take_turn()` does the same for one more prompt of a conversation.
- `await read(keep)` streams a run, and calls `keep` with each piece of text.
- `start(run_id)` returns a task that runs, and a function that cancels the run at once.
"""
