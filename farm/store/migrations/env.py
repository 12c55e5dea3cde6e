"""Alembic's entry point. `farm.store.database` gives it a connection inside a transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
