"""The three model protocols: Chat Completions, Responses and Messages.

Each has a `*_request` module, which writes a history in its form, and a `*_stream` module, which
reads its events. The other modules are shared. spec/streams.md states the rules.
"""
